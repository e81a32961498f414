from pipeline_alex.console import log
from pipeline_alex.files import digest, digest_file
from pipeline_alex.training.archive import TrainingRun
from pipeline_alex.training.jobs import FitJob
from pipeline_alex.training.launch import launch, prepared
from pipeline_alex.training.snapshots import HISTORY, MODEL
from pipeline_alex.training.start import choose_ahead, encode_ahead
from pipeline_alex.workspace import Job


def train(job: Job) -> str:
    """Choose, fit and tune, carrying on from a snapshot wherever the settings allow."""
    project, settings, run = job.project, job.project.config.train, TrainingRun(job)
    for notice in settings.overruled():
        log.warning(notice)
    fit_job = _fit_job(run)
    training_job = prepared(fit_job, project.scratch)
    run.move_in(
        folder := job.start_writing(), fit_job.continued if training_job.start.training else None
    )
    launch(training_job, settings.workers, project.scratch)
    return digest([digest_file(folder / name) for name in (MODEL, HISTORY)])


def choose(job: Job) -> None:
    """With `train.jobs`, this comes first, then each `encode_part`, and then `train`."""
    choose_ahead(_fit_job(TrainingRun(job)))


def encode_part(job: Job, part: int) -> None:
    encode_ahead(_fit_job(TrainingRun(job)), part)


def _fit_job(run: TrainingRun) -> FitJob:
    job = run.job
    return FitJob(
        root=job.project.root,
        config=job.project.config,
        data_fingerprint=job.upstream["pack"],
        fresh=job.fresh,
        run_key=run.key,
        continued=run.folder_to_continue(),
    )
