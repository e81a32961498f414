"""Fitting the head where many images have no label, and perhaps none has."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.errors import PipelineError
from pipeline_alex.probe.networks import NetworkFactory
from pipeline_alex.probe.reduction import Reduction
from pipeline_alex.probe.text import class_name_embeddings, has_text_encoder
from pipeline_alex.probe.validation import lacks_val
from pipeline_alex.records import Record
from pipeline_alex.tasks.parts import LinearProbe, PartlyLabelled


def fit_semi_supervised(
    factory: NetworkFactory, reduction: Reduction, sources: list[FeatureSource]
) -> tuple[LinearProbe, Record]:
    """On train and the unlabelled images. Where val is too small to score on, it joins them."""
    data, config = factory.data, factory.config
    splits = [data["train"], data.unlabelled]
    if lacks_val(data, config.train):
        splits.append(data["val"])
    parts = {split: reduction.of(split.name) for split in splits}
    labels = np.concatenate([split.labels[: len(part)] for split, part in parts.items()])
    features = torch.cat(list(parts.values()))

    # Nothing says which source is better, so each is scaled to the same variance.
    norms = [
        source.norm().expand(source.shape[1]) for source in features.split(reduction.widths, 1)
    ]
    scales = len(features) ** 0.5 / torch.cat(norms).clamp(min=1e-6)
    zero_shot = _zero_shot_head(factory, reduction, sources) if config.index.classes else None
    if zero_shot is not None:
        zero_shot = zero_shot / scales[:, None]
    images = PartlyLabelled(features * scales, labels, zero_shot)
    probe, calibration = factory.objective.fit_semi_supervised(images)
    return replace(probe, projection=scales[:, None] * probe.projection), calibration


def _zero_shot_head(
    factory: NetworkFactory, reduction: Reduction, sources: list[FeatureSource]
) -> Tensor | None:
    """From the features to each image's cosine with each class name, less that name's mean."""
    project, names = factory.project, factory.data.names
    for number, source in enumerate(sources):
        if source.layer is None and has_text_encoder(project, source.model):
            parts = [torch.zeros(width, len(names)) for width in reduction.widths]
            embeddings = class_name_embeddings(project, source.model, names)
            parts[number] = reduction.bases[number].components.T @ embeddings.T
            return torch.cat(parts)
    if not len(factory.data["train"]):
        raise PipelineError(
            "index.classes needs an encoder that also reads words. Set train.model to "
            "google/siglip2-base-patch16-224, or label a few images of each class."
        )
    return None
