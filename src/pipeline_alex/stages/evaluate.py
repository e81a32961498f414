"""Score the model on val and test, and write the report."""

from typing import Any

import numpy as np
import torch
import yaml

from pipeline_alex.console import log
from pipeline_alex.data.entry import SPLITS
from pipeline_alex.data.packed import Packed
from pipeline_alex.errors import PipelineError
from pipeline_alex.evaluation.baselines import baseline, encoder_features, pixel_features
from pipeline_alex.evaluation.charts import learning_curves
from pipeline_alex.evaluation.classifying import Classifying
from pipeline_alex.evaluation.matching import Matching
from pipeline_alex.evaluation.outputs import run_model
from pipeline_alex.evaluation.pictures import Tile, picture
from pipeline_alex.evaluation.report import percent, render, warnings_for
from pipeline_alex.files import digest, read_json, write_json, write_text
from pipeline_alex.models import store
from pipeline_alex.models.device import explained_memory_errors
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.tower import centre
from pipeline_alex.stages.project import Job, Project
from pipeline_alex.stages.train import feature_cache, make_builder
from pipeline_alex.training.choose import views_of
from pipeline_alex.training.loader import PixelFeed, Shipment
from pipeline_alex.training.sampler import Draw

_SAMPLES = 11


def evaluate(job: Job) -> str:
    project, config = job.project, job.project.config
    data = Packed(project.results("pack"))
    cache = feature_cache(project, anywhere=True)
    stored = store.read(project.results("train") / "model.pt")
    network = cache.hardware.place(store.network_of(stored, config.train.model_names))
    with explained_memory_errors():
        about = {"train": config.evaluate.train_images}
        outputs = {s: run_model(network, data[s], cache, about.get(s)) for s in SPLITS}
        kind = Matching if config.task == "match" else Classifying
        judge = kind(outputs, data.names, stored["calibration"], config)
        metrics: dict[str, Any] = {
            "format": 1,
            "val": judge.scores("val"),
            "test": judge.scores("test"),
            "test_interval": {k: {"low": a, "high": b} for k, (a, b) in judge.intervals().items()},
            "test_baselines": {"chance": judge.chance()},
        }
        if config.evaluate.baselines:
            frozen = stored["spec"]["projection"] and (
                config.train.is_frozen or not stored["epoch"]
            )
            metrics["test_baselines"] |= _baselines(project, data, network, cache, bool(frozen))
    for old in job.folder.glob("*.csv"):  # the other task's tables
        old.unlink()
    judge.write_tables(job.folder)
    write_json(job.folder / "metrics.json", metrics, indent=1)
    sentence = judge.sentence(percent(metrics["test"][judge.headline]))
    warnings = warnings_for(metrics, judge.headline, judge.collapse())
    score_name = "MAP@R" if config.task == "match" else "top-1"
    views = (stored["choice"] or {}).get("views")
    page = render(
        task=config.task,
        metrics=metrics,
        sentence=sentence,
        warnings=warnings,
        headline=judge.headline,
        columns=judge.columns,
        tables=judge.tables(),
        results=judge.results(),
        suspects=judge.suspects(),
        curves=learning_curves(
            project.results("train") / "history.csv", score_name, stored["epoch"]
        ),
        pinned=yaml.safe_dump(views, default_flow_style=True, sort_keys=False),
        audit=read_json(data.folder / "audit.json"),
        samples=_samples(project, data, network),
        augmented=not config.train.is_frozen,
        negatives=config.train.negatives,
        corrections=config.index.corrections,
        settings=yaml.safe_dump(stored["provenance"]["settings"], sort_keys=False),
        **{name: stored[name] for name in ("epoch", "choice", "seconds", "provenance")},
    )
    write_text(job.folder / "report.html", page)
    for warning in warnings:
        log.warning(warning)
    log.info(f"evaluate: {sentence}. See {job.folder / 'report.html'}")
    return digest(metrics)


def _baselines(
    project: Project, data: Packed, network: Network, cache: FeatureCache, frozen: bool
) -> dict[str, dict[str, float]]:
    sample = project.config.evaluate.train_images
    scores = {"raw_pixels": baseline(pixel_features, data, sample)}
    try:
        if not frozen:
            unit = bool(network.spec["projection"])
            network = cache.hardware.place(
                make_builder(project).network(views_of(network), unit=unit)
            )
    except PipelineError as error:
        log.warning(f"the untrained encoder is not scored. {error}")
        return scores
    return scores | {"untrained_encoder": baseline(encoder_features(network, cache), data, sample)}


def _samples(project: Project, data: Packed, network: Network) -> list[Tile]:
    """The mean image, and some training images as a step would get them."""
    train, settings, random = data["train"], project.config.train, np.random.default_rng(0)
    indices = random.permutation(len(train))[:_SAMPLES]
    if settings.is_frozen:
        pixels = centre(torch.from_numpy(train.take(indices)), network.crop)
    else:
        cpu = torch.device("cpu")
        feed = PixelFeed(train, settings.augment, cpu)
        arrays = feed.gather(Draw(0, 0, indices, random, 1.0, True), slice(None))
        pixels = feed.inputs(Shipment(arrays, cpu).arrived())[0]
    mean = np.load(project.results("mean") / "img_mean.npy").transpose(1, 2, 0)
    return [Tile(picture(mean.round().astype(np.uint8)), "the mean")] + [
        Tile(picture(image), data.names[train.labels[index]])
        for index, image in zip(indices, pixels.byte().numpy(), strict=True)
    ]
