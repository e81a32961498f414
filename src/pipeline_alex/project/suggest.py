"""Settings that suit these images, this machine and what the user has asked for."""

import math
import statistics
from dataclasses import dataclass

from pipeline_alex.config.loading import Settings, merged
from pipeline_alex.config.schema import BUILT_IN_MODELS, ELASTIC, Config
from pipeline_alex.console import log
from pipeline_alex.dataset.survey import Survey
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import upright_size
from pipeline_alex.machine import gpu_gigabytes, has_nvidia_gpu, usable_cores
from pipeline_alex.tasks import checked_config, task_named

_SAMPLED = 200
_PATCH = 14  # DINOv2's
USUAL_MINUTES = 15
# For each core and minute of the budget: patches to encode, which takes about a third of the
# minute, or pixels to train a small net on, which takes about three quarters.
_PATCHES, _TRAINED_PIXELS = 32_000, 12_000_000
_HURRIED_PATCHES, _FEWEST_PATCHES, _MOST_PATCHES, _GPU_PATCHES = 36, 64, 256, 400  # per image
# What the larger encoders cost, and fine-tuning them, in passes of the small ones.
_LARGER_COST, _TUNING_COST = 4, 50
_SMALL_SIDE, _MANY_SMALL_IMAGES = 64, 10_000
_UNSEEN_GPU_GB = 16
_BATCH_BYTES = 48 << 20


@dataclass(frozen=True)
class Facts:
    images: int
    labels: int
    height: int  # of the median image
    width: int
    cores: int
    gpu_gb: float  # of the smallest one, or 0 if there is none
    minutes: float = USUAL_MINUTES
    product_column: str = ""  # of a table whose labels are not products

    @property
    def has_gpu(self) -> bool:
        return self.gpu_gb > 0


def look_at(survey: Survey, minutes: float = USUAL_MINUTES, device: str = "auto") -> Facts:
    entries = [entry for entry in survey.reading.entries if entry.used]
    root = survey.listing.root
    if entries and entries[0].row is not None:
        from pipeline_alex.images.arrays import read_images

        sizes = [read_images(root / entries[0].file).shape[1:3]]
    else:
        sample = entries[:: max(1, len(entries) // _SAMPLED)]
        sizes = [size for entry in sample if (size := upright_size(root / entry.file, entry.box))]
    if not sizes:
        first = survey.reading.entries[:1]
        example = f", such as {first[0].path} ({first[0].reason or 'unreadable'})" if first else ""
        raise PipelineError(
            f"images: {survey.images} was read as {survey.reading.description}, but no labelled "
            f"image can be opened{example}. Check the paths and the index settings."
        )
    aspect = statistics.median(height / width for height, width in sizes)
    width = math.sqrt(statistics.median(height * width for height, width in sizes) / aspect)
    labels = len({entry.label for entry in entries})
    size = round(width * aspect), round(width)
    products = survey.reading.ungrouped_products()
    return Facts(len(entries), labels, *size, usable_cores(), _gpu_gb(device), minutes, products)


def _gpu_gb(device: str) -> float:
    if device not in ("auto", "cuda"):
        return 0
    found = gpu_gigabytes() if (present := has_nvidia_gpu()) else 0
    if device == "cuda":  # on a cluster, the GPUs are on other machines
        return found or _UNSEEN_GPU_GB
    if present and not found:
        log.warning(
            "torch cannot use this machine's GPU, so the settings are for its CPU. To use the GPU, "
            "check CUDA_VISIBLE_DEVICES and that torch is a CUDA build, and run init again."
        )
    return found


def check_before_sizing(asked: Settings, origin: str, model: str = "convnet") -> Config:
    """Check what the user asked for, apart from what rests on a size or model yet to be chosen."""
    settings = merged({"train": {"model": model}}, asked)
    if isinstance(train := settings["train"], dict) and isinstance(train.get("augment"), dict):
        settings = merged(settings, {"train": {"augment": {"crop": None}}})
    return checked_config(settings, origin)


def suggest(facts: Facts, asked: Settings, origin: str) -> tuple[Config, Settings]:
    """The settings, and which of them were chosen rather than left at their defaults."""
    small = max(facts.height, facts.width) <= _SMALL_SIDE and facts.images > _MANY_SMALL_IMAGES
    downloads = check_before_sizing(asked, origin).train.pretrained
    first = {"train": {"model": "auto" if downloads and not small else "speedrun"}}
    given = check_before_sizing(asked, origin, first["train"]["model"])
    size = given.pack.size if "size" in (asked.get("pack") or {}) else None
    suggested = _pretrained if given.train.has_pretrained_encoder else _from_scratch
    chosen = merged(first, suggested(facts, given, size))
    if given.train.strategy in ELASTIC:
        chosen["train"] |= {"optimizer": "sgd", "average": 0.0, "weight_decay": 1e-4}
        chosen["train"]["lr"] = 0.05 if given.train.strategy == "easgd" else 0.01
    height, width = size or chosen["pack"]["size"]
    fitting = _BATCH_BYTES // (3 * height * width)
    most = 256 if facts.images < 20_000 else 1024  # enough batches to share out, but not thousands
    chosen["pack"]["batch_size"] = min(most, 1 << round(math.log2(max(32, fitting))))
    if facts.images < 5000:
        chosen["index"] = {"val": 0.15, "test": 0.15}
    if facts.product_column:
        chosen = merged(chosen, {"index": {"columns": {"group": facts.product_column}}})
    chosen = merged(chosen, asked)
    return checked_config(chosen, origin), chosen


def _shaped(facts: Facts, area: float, unit: int) -> list[int]:
    """A size of about that area, in the images' proportions up to 1:3."""
    aspect = min(3.0, max(1 / 3, facts.height / facts.width))
    width = math.sqrt(area / aspect)
    return [max(8, unit * max(1, round(side / unit))) for side in (width * aspect, width)]


def _pretrained(facts: Facts, given: Config, size: tuple[int, int] | None) -> Settings:
    affordable = _PATCHES * facts.cores * facts.minutes / facts.images
    patches = _GPU_PATCHES if facts.has_gpu else min(affordable, _MOST_PATCHES)
    fewest = _HURRIED_PATCHES if facts.minutes < USUAL_MINUTES else _FEWEST_PATCHES
    patches = max(fewest, min(patches, facts.height * facts.width / _PATCH**2))
    shape = list(size or _shaped(facts, patches * _PATCH**2, _PATCH))
    passes = math.inf if facts.has_gpu else affordable / (shape[0] * shape[1] / _PATCH**2)
    generous = facts.has_gpu or facts.minutes > USUAL_MINUTES
    larger = generous and passes >= _LARGER_COST
    freeze = given.train.fit and not (generous and passes >= _TUNING_COST)
    if "freeze" in given.train.model_fields_set:
        freeze = given.train.freeze
    twice = passes >= 2 * (_LARGER_COST if larger else 1)
    task = task_named(given.task)
    train: Settings = {"freeze": freeze, "mirror_average": twice and task.ignores_direction}
    if freeze:
        rate = task.head_rate
        train |= {"epochs": 5, "lr": rate, "batch_size": 512 if facts.images > 2000 else 128}
    else:
        train |= {
            "epochs": 10,
            "lr": task.encoder_rate if given.train.fit else 1e-4,
            "batch_size": 128 if facts.gpu_gb > 36 else 64 if facts.gpu_gb > 18 else 32,
            "schedule": "cosine",
            "warmup": 0.5,
            "weight_decay": 0.01,
            "augment": {"pad": min(shape) // 24},
        }
    if larger:
        train["candidates"] = ["facebook/dinov2-base", "resnet50.a1_in1k"]
    return {"pack": {"size": shape}, "train": train}


def _from_scratch(facts: Facts, given: Config, size: tuple[int, int] | None) -> Settings:
    model = given.train.model
    if model == "alexnet":
        shape = list(size or (256, 256))
        augment: Settings = {"crop": [227, 227]} if shape == [256, 256] else {}
    else:
        side = 48 if model in BUILT_IN_MODELS else 224 if facts.has_gpu else 96
        native = facts.height * facts.width <= max(side, _SMALL_SIDE) ** 2
        shape = (
            [max(16, facts.height), max(16, facts.width)] if native else _shaped(facts, side**2, 8)
        )
        shape = list(size or shape)
        augment = {"mirror": False} if model == "linear" else {"pad": max(1, min(shape) // 16)}
    budget = _TRAINED_PIXELS * facts.minutes * (100 if facts.has_gpu else facts.cores)
    epochs = round(max(3, min(2 * facts.minutes, budget / (facts.images * shape[0] * shape[1]))))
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
