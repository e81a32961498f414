from pipeline_alex.console import log
from pipeline_alex.files import digest, digest_file
from pipeline_alex.training.archive import Run
from pipeline_alex.training.launch import launch, prepared
from pipeline_alex.training.order import Brief
from pipeline_alex.training.snapshots import HISTORY, MODEL
from pipeline_alex.training.start import choose_ahead, encode_ahead
from pipeline_alex.workspace import Job


def train(job: Job) -> str:
    """Choose, fit and tune, carrying on from a snapshot wherever the settings allow."""
    project, settings, run = job.project, job.project.config.train, Run(job)
    for notice in settings.overruled():
        log.warning(notice)
    brief = _brief(run)
    order = prepared(brief, project.scratch)
    run.move_in(folder := job.start_writing(), brief.continued if order.start.training else None)
    launch(order, settings.workers, project.scratch)
    return digest([digest_file(folder / name) for name in (MODEL, HISTORY)])


def choose(job: Job) -> None:
    """With `train.jobs`, this comes first, then each `encode_part`, and then `train`."""
    choose_ahead(_brief(Run(job)))


def encode_part(job: Job, part: int) -> None:
    encode_ahead(_brief(Run(job)), part)


def _brief(run: Run) -> Brief:
    job = run.job
    return Brief(
        root=job.project.root,
        config=job.project.config,
        revision=job.revision,
        inputs=job.inputs.stored(),
        upstream=dict(job.upstream),
        fresh=job.fresh,
        run_key=run.key,
        continued=run.folder_to_continue(),
    )
