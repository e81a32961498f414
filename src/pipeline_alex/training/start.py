"""What comes before tuning: the hardware, the first model, and a frozen encoder's features."""

import time
from collections import deque
from pathlib import Path

import torch
from torch import Tensor

from pipeline_alex.config.stored import stored_settings
from pipeline_alex.console import log
from pipeline_alex.machine import has_nvidia_gpu, keep_freed_memory, library_versions, usable_cores
from pipeline_alex.models.checkpoint import Checkpoint, Provenance
from pipeline_alex.models.device import explained_memory_errors, find_hardware
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe.fit import ProbeFitter, learnt_from
from pipeline_alex.probe.networks import NetworkFactory
from pipeline_alex.probe.validation import can_fit, lacks_val
from pipeline_alex.training.distributed.group import under_torchrun
from pipeline_alex.training.events import EventLog, events_folder
from pipeline_alex.training.first_model import model_from, untrained_model
from pipeline_alex.training.jobs import FitJob, TrainingJob
from pipeline_alex.training.seen import record_photos
from pipeline_alex.training.snapshots import newest_snapshot
from pipeline_alex.versioning import git
from pipeline_alex.workspace import Project


def feature_cache(project: Project, *, workers: int = 1, anywhere: bool = False) -> FeatureCache:
    """Also settles the thread count, which changes rounding and so must not follow the engine."""
    settings = project.config.train
    keep_freed_memory()
    torch.set_num_threads(settings.threads or usable_cores())
    # A model trained on a GPU can be scored in a clone that has none.
    device = "auto" if anywhere and settings.device != "cpu" else settings.device
    hardware = find_hardware(device, settings.precision, workers=workers)
    return FeatureCache(hardware)


def prepare(fit_job: FitJob) -> TrainingJob:
    """Find the snapshot to carry on from, or else make the first model. It changes no result."""
    project, settings, started = fit_job.project, fit_job.config.train, time.monotonic()
    cache = feature_cache(project, workers=1 if under_torchrun() else settings.workers)
    if cache.hardware.device.type == "cpu" and settings.device == "auto" and has_nvidia_gpu():
        log.warning(
            "torch cannot use this machine's GPU, so training runs on the CPU. Check "
            "CUDA_VISIBLE_DEVICES and that torch is a CUDA build, or set train.device to cpu."
        )
    data = Packed(project.results("pack"))
    data.check_rewritten()
    is_final = lacks_val(data, settings)
    with explained_memory_errors():
        snapshot = (
            newest_snapshot(fit_job.continued, fit_job.run_key) if fit_job.continued else None
        )
        events = events_folder(project.logs, fit_job.run_key, is_resumed=snapshot is not None)
        start = snapshot or _first_model(fit_job, data, cache, events)
        features = (
            None
            if is_final
            else _frozen_features(project, start, learnt_from(data, start.choice), cache)
        )
    return TrainingJob(
        root=project.root,
        config=project.config,
        folder=project.results("train"),
        packed=data.folder,
        logs=project.logs,
        events=events,
        run_key=fit_job.run_key,
        start=start,
        features=features,
        seconds={"choosing and fitting": time.monotonic() - started},
        provenance=_provenance(fit_job).replace(photos=record_photos(project, data, start)),
        is_final=is_final,
    )


def _first_model(fit_job: FitJob, data: Packed, cache: FeatureCache, events: Path) -> Checkpoint:
    project = fit_job.project
    if path := project.start_file():
        return model_from(path, NetworkFactory(project, data))
    if can_fit(project.config.train):
        fitter = ProbeFitter(project, data, cache, fresh=fit_job.fresh)
        choice = fitter.choice()
        EventLog(events, project.config, choice).close()  # now, since the fit can take minutes
        return fitter.checkpoint(choice)
    return untrained_model(NetworkFactory(project, data))


def choose_ahead(fit_job: FitJob) -> None:
    """Choose the feature sources, so that several jobs can encode them."""
    if fitter := _fitter(fit_job):
        with explained_memory_errors():
            fitter.choice()


def encode_ahead(fit_job: FitJob, part: int) -> None:
    """One job's share of the images, into the cache where training and scoring will look."""
    if fitter := _fitter(fit_job):
        jobs = fit_job.config.train.jobs
        with explained_memory_errors():
            choice = fitter.choice()
            data, network = learnt_from(fitter.data, choice), fitter.network(choice.views)
            for split in (*data.splits, data.unlabelled):
                rows = range(part, len(split), jobs)
                deque(fitter.cache.features_of_rows(network, split, rows), maxlen=0)


def _fitter(fit_job: FitJob) -> ProbeFitter | None:
    """If training is going to fit a linear probe."""
    project = fit_job.project
    if fit_job.continued or not can_fit(project.config.train):
        return None
    return ProbeFitter(project, Packed(project.results("pack")), feature_cache(project))


def _frozen_features(
    project: Project, start: Checkpoint, data: Packed, cache: FeatureCache
) -> dict[str, Tensor] | None:
    """What the head is given for train and val, if nothing before it will change."""
    settings = project.config.train
    if not (settings.is_frozen or (not settings.epochs and start.spec.projection)):
        return None
    network = cache.hardware.place(start.network(settings.model_names))
    train = cache.projected(network, data["train"]) if settings.epochs else torch.empty(0)
    return {"train": train, "val": cache.projected(network, data["val"])}


def _provenance(fit_job: FitJob) -> Provenance:
    return Provenance(
        settings=stored_settings(fit_job.project.config),
        data_fingerprint=fit_job.data_fingerprint,
        git_commit=git(fit_job.project.root, "rev-parse", "HEAD"),
        threads=torch.get_num_threads(),
        versions=library_versions(),
    )
