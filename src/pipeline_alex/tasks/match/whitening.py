"""A metric from any number of labels, down to none.

With none, directions are evened out by their own variance. Each labelled item then teaches what
varies within a product. Groups that the model has made itself were tried too, and teach nothing.
"""

import torch
from torch import Tensor

from pipeline_alex.scoring.algebra import eigen, label_means

_WIDTH = 768
_POWER = 0.4  # 0.5 would make all variances equal
_RELIABLE = 0.18  # directions for each image whose variance is more than noise
_MOST_RELIABLE = 250
_PRIOR_PHOTOS, _PRIOR_SHARE = 100, 0.2  # what having no labels counts as, beside the labels


def evening(features: Tensor) -> Tensor:
    """The projection that needs no labels, for centred features."""
    variances, directions = (part.flip(-1) for part in eigen(features.T @ features))
    kept = min(_WIDTH, len(features) - 1, len(variances))
    floor = variances[min(round(_RELIABLE * len(features)), _MOST_RELIABLE, kept // 3)]
    scale = (variances[:kept].clamp(min=0) + floor.clamp(min=1e-12)) ** -_POWER
    return directions[:, :kept] * scale / scale[0]


def within_items(features: Tensor, labels: Tensor) -> tuple[Tensor, int]:
    """The scatter of photos about their items' means, and how many photos' worth that is."""
    items, labels = labels.unique(return_inverse=True)
    residuals = features - label_means(features, labels, len(items))[labels]
    return residuals.T @ residuals, len(labels) - len(items)


def whitening(scatter: Tensor, photos: int) -> Tensor:
    """The projection that shrinks what varies within items."""
    identity = torch.eye(len(scatter))
    spread = scatter * photos / scatter.diagonal().mean().clamp(min=1e-12)
    prior = _PRIOR_PHOTOS + _PRIOR_SHARE * photos
    lower = torch.linalg.cholesky(identity + spread / prior)
    return torch.linalg.solve_triangular(lower, identity, upper=False).T
