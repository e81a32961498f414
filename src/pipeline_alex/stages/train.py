import time

from pipeline_alex.console import log
from pipeline_alex.files import digest, digest_file
from pipeline_alex.models.device import explained_memory_errors
from pipeline_alex.packing.packed import Packed
from pipeline_alex.training.archive import Run
from pipeline_alex.training.launch import launch, under_torchrun
from pipeline_alex.training.order import Order
from pipeline_alex.training.snapshots import HISTORY, MODEL, newest_snapshot
from pipeline_alex.training.start import feature_cache, first_model, frozen_features, provenance
from pipeline_alex.workspace import Job


def train(job: Job) -> str:
    """Choose, fit and tune, carrying on from a snapshot wherever the settings allow."""
    project, settings, started = job.project, job.project.config.train, time.monotonic()
    for notice in settings.overruled():
        log.warning(notice)
    cache = feature_cache(project, workers=1 if under_torchrun() else settings.workers)
    data, run = Packed(project.results("pack")), Run(job)
    with explained_memory_errors():
        continued = run.folder_to_continue()
        snapshot = newest_snapshot(continued, run.key) if continued else None
        start = snapshot or first_model(job, data, cache)
        features = frozen_features(project, start, data, cache)
    run.move_in(folder := job.start_writing(), continued if snapshot else None)
    order = Order(
        config=project.config,
        folder=folder,
        packed=data.folder,
        logs=project.logs,
        run_key=run.key,
        start=start,
        features=features,
        seconds={"choosing and fitting": time.monotonic() - started},
        provenance=provenance(job),
    )
    launch(order, settings.workers, project.scratch)
    return digest([digest_file(folder / name) for name in (MODEL, HISTORY)])
