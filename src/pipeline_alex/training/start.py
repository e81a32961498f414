"""What comes before tuning: the hardware, the first model, and a frozen encoder's features."""

import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from pipeline_alex.config.stored import stored_settings
from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, digest_file, read_json, write_json
from pipeline_alex.machine import has_nvidia_gpu, keep_freed_memory, library_versions, usable_cores
from pipeline_alex.models.checkpoint import Checkpoint, Choice, Provenance
from pipeline_alex.models.device import explained_memory_errors, find_hardware
from pipeline_alex.models.feature_store import FeatureStore
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.packing.packed import Packed
from pipeline_alex.training.builder import Builder
from pipeline_alex.training.distributed.team import under_torchrun
from pipeline_alex.training.fit.validation import can_fit, lacks_val
from pipeline_alex.training.order import Brief, Order
from pipeline_alex.training.seen import record_photos
from pipeline_alex.training.snapshots import newest_snapshot
from pipeline_alex.versioning import git
from pipeline_alex.workspace import Inputs, Project

# All that choosing and fitting read. A change to any other setting reuses their result.
_FIT_SETTINGS = {
    *("model", "pretrained", "candidates", "views", "fit_images", "mirror_average", "embedding"),
    *("budget", "balance", "precision", "seed", "augment.crop", "augment.pad"),
}


def feature_cache(project: Project, *, workers: int = 1, anywhere: bool = False) -> FeatureCache:
    """Also settles the thread count, which changes rounding and so must not follow the engine."""
    settings = project.config.train
    keep_freed_memory()
    torch.set_num_threads(settings.threads or usable_cores())
    # A model trained on a GPU can be scored in a clone that has none.
    device = "auto" if anywhere and settings.device != "cpu" else settings.device
    hardware = find_hardware(device, settings.precision, workers=workers)
    store = FeatureStore(project.scratch / "features")
    store.evict()
    return FeatureCache(store, hardware)


def prepare(brief: Brief) -> Order:
    """Find the snapshot to carry on from, or else choose and fit. It writes only caches."""
    project, settings, started = brief.project, brief.config.train, time.monotonic()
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
        snapshot = newest_snapshot(brief.continued, brief.run_key) if brief.continued else None
        start = snapshot or _first_model(brief, data, cache)
        features = None if is_final else _frozen_features(project, start, data, cache)
    return Order(
        config=project.config,
        folder=project.results("train"),
        packed=data.folder,
        logs=project.logs,
        run_key=brief.run_key,
        start=start,
        features=features,
        seconds={"choosing and fitting": time.monotonic() - started},
        provenance=_provenance(brief).replace(photos=record_photos(project, data, start)),
        is_final=is_final,
    )


def _first_model(brief: Brief, data: Packed, cache: FeatureCache) -> Checkpoint:
    project, settings = brief.project, brief.project.config.train
    builder = Builder(project, data)
    if path := project.start_file():
        return builder.taken_from(path)
    if not (settings.fit and settings.has_pretrained_encoder):
        return builder.plain()
    kept = _kept_fit(brief, cache)
    # An installed encoder's code can change unseen, so its fit is never reused.
    reusable = not brief.fresh and not any(":" in name for name in settings.model_names)
    if reusable:
        with suppress(PipelineError):
            return Checkpoint.read(kept)
    choice = _kept_choice(kept) if reusable else None
    fitted = builder.fitted(choice or builder.chosen(cache), cache)
    for old in project.scratch.glob("fit-*"):
        old.unlink()
    fitted.save(kept)
    return fitted


def choose_ahead(brief: Brief) -> None:
    """Settle the views, if training is going to fit, so that several jobs can encode them."""
    project, settings = brief.project, brief.config.train
    kept = _kept_fit(brief, cache := feature_cache(project))
    if can_fit(settings) and not (brief.continued or kept.exists() or _kept_choice(kept)):
        with explained_memory_errors():
            choice = Builder(project, Packed(project.results("pack"))).chosen(cache)
        write_json(kept.with_suffix(".json"), choice.stored())


def encode_ahead(brief: Brief, part: int) -> None:
    """One job's share of the batches, into the cache where training and scoring will look."""
    project, cache = brief.project, feature_cache(brief.project)
    if choice := _kept_choice(_kept_fit(brief, cache)):
        data, jobs = Packed(project.results("pack")), brief.config.train.jobs
        with explained_memory_errors():
            network = cache.hardware.place(Builder(project, data).network(choice.views))
            for turn, split in enumerate([*data.splits, data.unlabelled]):
                spans = split.spans()[(part + turn) % jobs :: jobs]
                deque(cache.views_of_spans(network, split, spans), maxlen=0)


def _kept_fit(brief: Brief, cache: FeatureCache) -> Path:
    inputs = Inputs.from_stored(brief.inputs)
    read = {name: v for name, v in inputs.settings.items() if name in _FIT_SETTINGS}
    how = [brief.revision, _fitting_code(), str(cache.hardware), torch.get_num_threads()]
    key = digest([how, brief.upstream, Inputs(read, inputs.hashes).stored()])
    return brief.project.scratch / f"fit-{key}.pt"


def _fitting_code() -> str:
    package = Path(__file__).parents[1]
    folders = ("models", "scoring", "tasks", "training")
    files = sorted(file for folder in folders for file in (package / folder).rglob("*.py"))
    return digest([list(map(digest_file, files)), library_versions()])


def _kept_choice(fit: Path) -> Choice | None:
    stored = read_json(path := fit.with_suffix(".json"))
    return Choice.from_stored(stored, path) if stored else None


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


def _provenance(brief: Brief) -> Provenance:
    return Provenance(
        settings=stored_settings(brief.project.config),
        data_fingerprint=brief.upstream["pack"],
        git_commit=git(brief.project.root, "rev-parse", "HEAD"),
        threads=torch.get_num_threads(),
        versions=library_versions(),
    )
