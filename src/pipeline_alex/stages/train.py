"""Choose, fit and tune; carrying on from a snapshot wherever the settings allow."""

import platform
import shutil
import time
from contextlib import suppress
from importlib import metadata
from typing import Any

import torch

from pipeline_alex.config.schema import CONTINUES, ELASTIC, names_of_kind
from pipeline_alex.console import log
from pipeline_alex.data.packed import Packed
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, digest_file, read_json, write_json
from pipeline_alex.machine import keep_freed_memory, usable_cores
from pipeline_alex.models import store
from pipeline_alex.models.device import explained_memory_errors, find_hardware
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.stages.inputs import CONTENT, start_file
from pipeline_alex.stages.plan import changes
from pipeline_alex.stages.project import Job, Project
from pipeline_alex.stages.versioning import git
from pipeline_alex.training import snapshots
from pipeline_alex.training.launch import launch, under_torchrun
from pipeline_alex.training.start import Builder

_LIBRARIES = ("pipeline-alex", "torch", "timm", "transformers", "numpy", "pillow", "hickle", "h5py")
# All that choosing and fitting read. A change to any other setting reuses their result.
_FIT_SETTINGS = (
    *("model", "pretrained", "candidates", "views", "fit_images", "mirror_average", "embedding"),
    *("balance", "precision", "seed", "augment.crop", "augment.pad", CONTENT + "the model's files"),
)


def train(job: Job) -> str:
    project, settings = job.project, job.project.config.train
    started = time.monotonic()
    for notice in settings.overruled():
        log.warning(notice)
    cache = feature_cache(project, workers=1 if under_torchrun() else settings.workers)
    builder = make_builder(project)
    run = _settle_run(job)
    with explained_memory_errors():
        start = snapshots.newest_snapshot(job.folder, run) or _new_start(job, builder, cache)
        snapshots.trim_archive(project.archive, start_file(project))
        features = None
        if settings.is_frozen or (not settings.epochs and start["spec"]["projection"]):
            network = cache.hardware.place(store.network_of(start, settings.model_names))
            features = {
                "train": cache.projected(network, builder.data["train"], rough=True)
                if settings.epochs
                else torch.empty(0),
                "val": cache.projected(network, builder.data["val"]),
            }
    order = {
        "config": project.config.model_dump(mode="json"),
        "folder": str(job.folder),
        "packed": str(project.results("pack")),
        "logs": str(project.root / "logs"),
        "run": run,
        "start": start,
        "features": features,
        "trusted": settings.model_names,
        "seconds": {"choosing and fitting": time.monotonic() - started},
        "provenance": _provenance(job),
    }
    for leftover in project.scratch.glob("workers-*"):
        shutil.rmtree(leftover)
    launch(order, settings.workers, project.scratch)
    return digest([digest_file(job.folder / name) for name in ("model.pt", "history.csv")])


def feature_cache(project: Project, *, workers: int = 1, anywhere: bool = False) -> FeatureCache:
    """Also settles the thread count, which changes rounding and so must not follow the engine."""
    settings = project.config.train
    keep_freed_memory()
    torch.set_num_threads(settings.threads or usable_cores())
    # A model trained on a GPU can be scored in a clone that has none.
    device = "auto" if anywhere and settings.device != "cpu" else settings.device
    hardware = find_hardware(device, settings.precision, workers=workers)
    return FeatureCache(project.scratch / "features", hardware)


def make_builder(project: Project) -> Builder:
    mean = project.results("mean") / "img_mean.npy"
    return Builder(project.config, project.root, Packed(project.results("pack")), mean)


def _settle_run(job: Job) -> str:
    """Leave in the folder only what these settings can carry on from. Returns the run's key."""
    settings = job.project.config.train
    free = names_of_kind(settings, CONTINUES) - {"epochs" if settings.schedule == "cosine" else ""}
    identity = {name: value for name, value in job.settings.items() if name not in free}
    identity["strategy"] = settings.strategy if settings.strategy in ELASTIC else "ddp"
    identity |= {CONTENT + "the data": digest(job.upstream), "code revision": job.revision}
    run = digest(identity)
    if job.fresh or not snapshots.can_continue(job.folder, run, settings.epochs):
        before = (read_json(job.folder / snapshots.RUN_FILE) or {}).get("settings", identity)
        why = changes(before, identity) or ["it has passed train.epochs"]
        if before.get("epochs") != identity.get("epochs"):
            why.append("a cosine schedule is spread over all its epochs")
        snapshots.put_away(
            job.folder, job.project.archive, "forced" if job.fresh else "; ".join(why)
        )
        if not job.fresh:
            snapshots.bring_back(job.folder, job.project.archive, run, settings.epochs)
    facts = read_json(job.folder / snapshots.RUN_FILE) or {}
    write_json(
        job.folder / snapshots.RUN_FILE, facts | {"format": 1, "settings": identity}, indent=1
    )
    return run


def _new_start(job: Job, builder: Builder, cache: FeatureCache) -> dict[str, Any]:
    settings = job.project.config.train
    if path := start_file(job.project):
        return builder.taken_from(path)
    if not (settings.fit and settings.has_pretrained_encoder):
        return builder.plain()
    facts = [job.revision, job.upstream, str(cache.hardware), torch.get_num_threads(), _versions()]
    key = digest([facts, [job.settings[name] for name in _FIT_SETTINGS]])
    kept = job.project.scratch / f"fit-{key}.pt"
    # An installed encoder's code can change unseen, so its fit is never reused.
    if not job.fresh and not any(":" in name for name in settings.model_names):
        with suppress(PipelineError):
            return store.read(kept)
    start = builder.fitted(cache)
    for old in job.project.scratch.glob("fit-*.pt"):
        old.unlink()
    store.save(kept, start)
    return start


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _provenance(job: Job) -> dict[str, Any]:
    return {
        "settings": job.project.config.model_dump(mode="json"),
        "data_fingerprint": job.upstream["pack"],
        "git_commit": git(job.project.root, "rev-parse", "HEAD"),
        "threads": torch.get_num_threads(),
        "versions": _versions(),
    }
