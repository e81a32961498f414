"""Fitting where many images have no label, and perhaps none has."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.config.schema import TrainSettings, View
from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.models.encoders import Unavailable
from pipeline_alex.packing.packed import Packed
from pipeline_alex.records import Record
from pipeline_alex.tasks.parts import Objective, Solution
from pipeline_alex.tasks.proposing import Pool
from pipeline_alex.training.fit.ladder import RUNGS, TRILLION, Size
from pipeline_alex.training.fit.reducing import Reduced
from pipeline_alex.training.fit.text import has_text_side, name_vectors
from pipeline_alex.workspace import Project

_LEAST_VAL = 100  # images. With fewer, the unlabelled ones are a better guide than val is.


def can_fit(settings: TrainSettings) -> bool:
    return settings.fit and settings.has_pretrained_encoder and not settings.start_from


def lacks_val(data: Packed, settings: TrainSettings) -> bool:
    """Whether there are too few labels to compare encoders by, to tune, and to calibrate."""
    if {"train", "val"} & set(data.lacking):
        if not can_fit(settings):
            raise PipelineError(
                "too few images have a label to train this model. Until more have, set "
                "train.model to auto or a pretrained encoder, with train.fit and no start_from."
            )
        return True
    is_mostly_unlabelled = data.learns_from_unlabelled and 2 * len(data.unlabelled) > data.images
    return can_fit(settings) and is_mostly_unlabelled and len(data["val"]) < _LEAST_VAL


def first_views(
    project: Project,
    data: Packed,
    names: Sequence[str],
    crop: Size,
    offers: Callable[[str, Size | None], list[list[View]]],
) -> list[View]:
    """With no labels to race on: all the grids within the budget, or the last pooled output."""
    settings, pooled, grids = project.config.train, [], []
    left = (settings.budget or 0) * TRILLION / (2 if settings.mirror_average else 1) / data.images
    likes_grids = project.task.proposer().likes_grids
    if project.config.index.classes:
        names = [name for name in names if has_text_side(project, name)][-1:] or names
    for name in names if likes_grids else reversed(names):
        rung, size = RUNGS.get(name) if settings.budget else None, None
        if rung and likes_grids and grids and not rung.grids:
            continue
        if rung:
            size = rung.size(crop, left)
            if size is None and (pooled or name != names[0]):
                log.info(f"choose: train.budget does not reach to {name}")
                continue
            size = size or rung.least_size(crop)
        try:
            whole, *together = offers(name, size)
        except Unavailable as error:
            if not pooled and name == names[-1 if likes_grids else 0]:
                raise
            log.warning(error.notice)
            continue
        if not likes_grids:
            return whole
        pooled, grids = whole, grids + (together[0] if together else [])
        left -= rung.cost(size) * rung.grid_share if rung and size else 0
    return grids or pooled


def fit_partly(
    project: Project, data: Packed, reduced: Reduced, views: list[View]
) -> tuple[Solution, Record]:
    """On both parts. Where val is too small to judge by, it is fitted on too."""
    settings = project.config.train
    splits = [data["train"], data.unlabelled] + [data["val"]] * lacks_val(data, settings)
    features = {split: reduced.joined(split.name) for split in splits}
    labels = np.concatenate([split.labels[: len(part)] for split, part in features.items()])
    named = _named(project, data, reduced, views) if project.config.index.classes else None
    pool = Pool(torch.cat([*features.values()]), labels, data.names, named, settings.embedding)
    return project.task.proposer().fit(pool)


def better_on_val(objective: Objective, val: Tensor, *solutions: Solution) -> Solution:
    def score(solution: Solution) -> float:
        outputs = val @ solution.projection @ solution.weight.T + solution.bias
        return objective.validate(outputs)["score"]

    return max(solutions, key=score)


def _named(project: Project, data: Packed, reduced: Reduced, views: list[View]) -> Tensor | None:
    """From the features to each image's cosine with each name, less that name's mean cosine."""
    for number, view in enumerate(views):
        if view.layer is None and has_text_side(project, view.model):
            parts = [torch.zeros(width, len(data.names)) for width in reduced.widths]
            vectors = name_vectors(project, view.model, data.names)
            parts[number] = reduced.bases[number].components.T @ vectors.T
            return torch.cat(parts)
    if not len(data["train"]):
        raise PipelineError(
            "index.classes needs an encoder that also reads words. Set train.model to "
            "google/siglip2-base-patch16-224, or label a few images of each class."
        )
    return None
