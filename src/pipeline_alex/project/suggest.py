"""Settings that suit these images, this machine and what the user has asked for."""

import math
import statistics
from dataclasses import dataclass, replace

from pipeline_alex.config.loading import Settings, merged
from pipeline_alex.config.schema import BUILT_IN_MODELS, ELASTIC, Config
from pipeline_alex.console import log
from pipeline_alex.dataset.entry import UNLABELLED, USED
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import upright_size
from pipeline_alex.machine import gpu_gigabytes, has_nvidia_gpu, usable_cores
from pipeline_alex.probe.backbones import (
    BACKBONES,
    DINO,
    DINO_BASE,
    GREY_RESNET,
    RESNET,
    SIGLIP,
    TERAFLOP,
    Backbone,
    size_with_area,
)
from pipeline_alex.project.speed import USUAL_FLOPS, core_flops
from pipeline_alex.tasks import checked_config, task_named
from pipeline_alex.text import counted

USUAL_MINUTES = 15
_SAMPLED = 200  # images whose size is read
_MOST_HASHED = 2000  # in a larger set, a few shared pictures change no count that matters

_START_SECONDS = 20  # to start the stages and load the encoders
_CORE_SECONDS_PER_IMAGE = 0.005  # to index, pack and score
_LEAST_SECONDS = 35  # for encoding, however short the time limit
_GPU_FLOPS = 10e12  # per second, on a modest GPU
_UNSEEN_GPU_GB = 16  # assumed for a GPU on another machine

# How many passes over all the images the budget must pay for:
_PASSES_FOR_DINO_BASE = 4  # of SigLIP and DINOv2-base together
_PASSES_TO_FINE_TUNE = 50  # of SigLIP
_TRAINED_PIXELS = 12_000_000  # that a small network trains on in 45 seconds of one core

# A large set of tiny images suits a network that is trained from scratch.
_SMALL_SIDE, _MANY_SMALL_IMAGES = 64, 10_000
_LEAST_PACKED = 64 * 64  # pixels
_BATCH_BYTES = 48 << 20


@dataclass(frozen=True)
class Facts:
    """What the suggestions go by: the images, the machine and the time limit."""

    images: int
    labels: int
    height: int  # of the median image
    width: int
    cores: int
    gpu_gb: float  # of the smallest one, or 0 if there is none
    minutes: float = USUAL_MINUTES
    core_flops: float = USUAL_FLOPS  # per second
    unlabelled: int = 0  # of the images

    @property
    def has_gpu(self) -> bool:
        return self.gpu_gb > 0

    @property
    def flops(self) -> float:
        return _GPU_FLOPS if self.has_gpu else self.cores * self.core_flops


def look_at(scan: DatasetScan, minutes: float = USUAL_MINUTES, device: str = "auto") -> Facts:
    reading = scan.parsed if len(scan.parsed_names.entries) <= _MOST_HASHED else scan.parsed_names
    entries = [entry for entry in reading.entries if entry.status in (USED, UNLABELLED)]
    root = scan.listing.root
    if entries and entries[0].row is not None:
        from pipeline_alex.images.arrays import read_images

        sizes = [read_images(root / entries[0].file).shape[1:3]]
    else:
        sample = entries[:: max(1, len(entries) // _SAMPLED)]
        sizes = [size for entry in sample if (size := upright_size(root / entry.file, entry.box))]
    if not sizes:
        first = reading.entries[:1]
        example = f", such as {first[0].path} ({first[0].reason or 'unreadable'})" if first else ""
        raise PipelineError(
            f"images: {scan.images} was read as {reading.description}, but no "
            f"image can be opened{example}. Check the paths and the index settings."
        )
    aspect = statistics.median(height / width for height, width in sizes)
    width = math.sqrt(statistics.median(height * width for height, width in sizes) / aspect)
    labels = len({entry.label for entry in entries if entry.used})
    return Facts(
        images=len(entries),
        labels=labels,
        height=round(width * aspect),
        width=round(width),
        cores=usable_cores(),
        gpu_gb=_gpu_gb(device),
        minutes=minutes,
        core_flops=core_flops(),
        unlabelled=sum(not entry.used for entry in entries),
    )


def _gpu_gb(device: str) -> float:
    if device not in ("auto", "cuda"):
        return 0
    present = has_nvidia_gpu()
    found = gpu_gigabytes() if present else 0
    if device == "cuda":  # on a cluster, the GPUs are on other machines
        return found or _UNSEEN_GPU_GB
    if present and not found:
        log.warning(
            "torch cannot use this machine's GPU, so the settings are for its CPU. To use the GPU, "
            "check CUDA_VISIBLE_DEVICES and that torch is a CUDA build, and run init again."
        )
    return found


def check_before_sizing(asked: Settings, origin: str, model: str = "convnet") -> Config:
    """Check what the user asked for, except what depends on a size or model yet to be chosen."""
    settings = merged({"train": {"model": model}}, asked)
    if isinstance(train := settings["train"], dict) and isinstance(train.get("augment"), dict):
        settings = merged(settings, {"train": {"augment": {"crop": None}}})
    return checked_config(settings, origin)


def suggest(facts: Facts, asked: Settings, origin: str) -> tuple[Config, Settings]:
    """The settings, and which of them were chosen rather than left at their defaults."""
    small = max(facts.height, facts.width) <= _SMALL_SIDE and facts.images > _MANY_SMALL_IMAGES
    small = small and 2 * facts.unlabelled < facts.images  # a new net needs labels
    downloads = check_before_sizing(asked, origin).train.pretrained
    model = "auto" if downloads and not small else "speedrun"
    # A mirror turns b into d and a left shoe into a right one, and nothing here can rule that out.
    first = {"train": {"model": model, "augment": {"mirror": False}}}
    given = check_before_sizing(asked, origin, model)
    size = given.pack.size if "size" in (asked.get("pack") or {}) else None
    suggested = _pretrained if given.train.has_pretrained_encoder else _from_scratch
    chosen = merged(first, suggested(facts, given, size))
    cheapest = SIGLIP if given.index.classes else RESNET
    least = least_minutes(facts, cheapest)
    if given.train.has_pretrained_encoder and least > facts.minutes:
        log.warning(
            f"{facts.images:,} images cannot be done in {counted(round(facts.minutes), 'minute')} "
            f"here. The quickest settings are written, and take about {math.ceil(least)}."
        )
    if given.train.strategy in ELASTIC:
        chosen["train"] |= {"optimizer": "sgd", "average": 0.0, "weight_decay": 1e-4}
        chosen["train"]["lr"] = 0.05 if given.train.strategy == "easgd" else 0.01
    height, width = size or chosen["pack"]["size"]
    fitting = _BATCH_BYTES // (3 * height * width)
    most = 256 if facts.images < 20_000 else 1024  # enough batches to share out, but not thousands
    chosen["pack"]["batch_size"] = min(most, 2 ** round(math.log2(max(32, fitting))))
    if facts.images < 5000:
        chosen["index"] = {"val": 0.15, "test": 0.15}
    chosen = merged(chosen, asked)
    return checked_config(chosen, origin), chosen


def _shaped(facts: Facts, area: float, unit: int) -> list[int]:
    return list(size_with_area((facts.height, facts.width), area, unit))


def selection_settings(facts: Facts, given: Config) -> Settings:
    """For encoder selection: the FLOP budget of the time limit, the candidates and pack.size."""
    granted = (60 * facts.minutes - _overhead_seconds(facts)) * facts.flops
    # However short the time, some encoding is done. That is no reason to do more on a fast core.
    least = _LEAST_SECONDS * replace(facts, core_flops=min(facts.core_flops, USUAL_FLOPS)).flops
    budget = float(f"{max(granted, least) / TERAFLOP:.2g}")
    per_image, native = budget * TERAFLOP / facts.images, (facts.height, facts.width)
    spare = per_image / (SIGLIP.flops((224, 224)) + DINO_BASE.flops((224, 224)))
    task = task_named(given.task)
    has_gpu_or_extra_time = facts.has_gpu or facts.minutes > USUAL_MINUTES
    dino = DINO_BASE if has_gpu_or_extra_time and spare >= _PASSES_FOR_DINO_BASE else DINO
    backbones = [RESNET, dino, SIGLIP]
    if task.ignores_colour:
        backbones.insert(0, GREY_RESNET)
    if given.train.model != "auto":
        backbones = [backbone for backbone in BACKBONES if backbone.name == given.train.model] or [
            DINO
        ]
    # One candidate runs whatever the budget: the cheapest, or SigLIP if class names must be read.
    required = backbones[-1] if given.index.classes else backbones[0]
    sizes = [
        backbone.affordable_size(native, per_image) or required.least_size(native)
        for backbone in backbones
    ]
    area = max(_LEAST_PACKED, min(max(map(math.prod, sizes)), math.prod(native)))
    train: Settings = {"budget": budget}
    if given.train.model == "auto":
        train["candidates"] = list(dict.fromkeys(backbone.name for backbone in backbones))
    return {"pack": {"size": _shaped(facts, area, 2)}, "train": train}


def _overhead_seconds(facts: Facts) -> float:
    """The time for everything except encoding."""
    return _START_SECONDS + facts.images * _CORE_SECONDS_PER_IMAGE / min(facts.cores, 8)


def least_minutes(facts: Facts, backbone: Backbone = RESNET) -> float:
    """What the cheapest pretrained encoder takes."""
    flops = facts.images * backbone.flops(backbone.least_size((facts.height, facts.width)))
    return (_overhead_seconds(facts) + flops / facts.flops) / 60


def _pretrained(facts: Facts, given: Config, size: tuple[int, int] | None) -> Settings:
    chosen = selection_settings(facts, given)
    shape, train = list(size or chosen["pack"]["size"]), chosen["train"]
    passes = train["budget"] * TERAFLOP / facts.images / SIGLIP.flops((224, 224))
    if size and not given.train.budget:  # under a budget, the images would be scaled down again
        del train["budget"]
        if not given.index.classes:  # their names are read by SigLIP, which is no default
            train.pop("candidates", None)
    has_time = facts.minutes > USUAL_MINUTES and passes >= _PASSES_TO_FINE_TUNE
    can_fine_tune = facts.has_gpu or has_time
    freeze = given.train.fit and not can_fine_tune
    if "freeze" in given.train.model_fields_set:
        freeze = given.train.freeze
    task = task_named(given.task)
    train["freeze"] = freeze
    if freeze:
        rate = task.head_lr
        train |= {"epochs": 5, "lr": rate, "batch_size": 512 if facts.images > 2000 else 128}
    else:
        train |= {
            "epochs": 10,
            "lr": task.encoder_lr if given.train.fit else 1e-4,
            "batch_size": 128 if facts.gpu_gb > 36 else 64 if facts.gpu_gb > 18 else 32,
            "schedule": "cosine",
            "warmup": 0.5,
            "weight_decay": 0.01,
            "augment": {"pad": min(shape) // 24},
        }
    return {"pack": {"size": shape}, "train": train}


def _from_scratch(facts: Facts, given: Config, size: tuple[int, int] | None) -> Settings:
    model = given.train.model
    if model == "alexnet":
        shape = list(size or (256, 256))
        augment: Settings = {"crop": [227, 227]} if shape == [256, 256] else {}
    else:
        side = 224 if facts.has_gpu else 96
        if model in BUILT_IN_MODELS:
            side = 48
        native = facts.height * facts.width <= max(side, _SMALL_SIDE) ** 2
        shape = (
            [max(16, facts.height), max(16, facts.width)] if native else _shaped(facts, side**2, 8)
        )
        shape = list(size or shape)
        augment = {} if model == "linear" else {"pad": max(1, min(shape) // 16)}
    cores = 100 if facts.has_gpu else facts.cores  # a GPU trains about as fast as 100 cores
    pixels_per_epoch = facts.images * math.prod(shape)
    affordable = _TRAINED_PIXELS * facts.minutes * cores / pixels_per_epoch
    epochs = round(max(3, min(affordable, 2 * facts.minutes)))
    batch = 128 if facts.images > 5000 else 32
    train = {
        "epochs": epochs,
        "batch_size": batch,
        "lr": 1e-3,
        "weight_decay": 0.01,
        "augment": augment,
    }
    if model == "linear":
        train |= {"epochs": 10, "optimizer": "sgd", "lr": 0.01, "weight_decay": 1e-4}
    elif model == "alexnet":
        train["lr"] = 1e-4
    elif model == "speedrun":
        train |= {"lr": 6e-3, "weight_decay": 0.05, "schedule": "cosine", "warmup": 0.5}
        train |= {"width": 1.0 if facts.has_gpu else 0.5, "label_smoothing": 0.1}
        augment["alternate"] = True
    else:
        train["average"] = 0.99  # in place of a decaying rate, so that epochs can be added
    return {"pack": {"size": shape}, "train": train}
