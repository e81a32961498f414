"""Fitting where many images have no label, and perhaps none has."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.config.schema import View
from pipeline_alex.errors import PipelineError
from pipeline_alex.packing.packed import Packed
from pipeline_alex.records import Record
from pipeline_alex.tasks.parts import Objective, Solution
from pipeline_alex.tasks.proposing import Pool
from pipeline_alex.training.fit.reducing import Reduced
from pipeline_alex.training.fit.text import has_text_side, name_vectors
from pipeline_alex.training.fit.validation import lacks_val
from pipeline_alex.workspace import Project


def fit_partly(
    project: Project, data: Packed, reduced: Reduced, views: list[View]
) -> tuple[Solution, Record]:
    """On both parts. Where val is too small to judge by, it is fitted on too."""
    settings = project.config.train
    splits = [data["train"], data.unlabelled] + [data["val"]] * lacks_val(data, settings)
    features = {split: reduced.joined(split.name) for split in splits}
    labels = np.concatenate([split.labels[: len(part)] for split, part in features.items()])
    named = _named(project, data, reduced, views) if project.config.index.classes else None
    joined = torch.cat([*features.values()])
    # Nothing says which view is better, so each gets the same variance.
    lengths = [view.norm().expand(view.shape[1]) for view in joined.split(reduced.widths, dim=1)]
    scale = (len(joined) ** 0.5 / torch.cat(lengths).clamp(min=1e-6))[:, None]
    named = None if named is None else named / scale
    pool = Pool(joined * scale.T, labels, data.names, named, settings.embedding)
    solution, calibration = project.task.proposer().fit(pool)
    return replace(solution, projection=scale * solution.projection), calibration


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
