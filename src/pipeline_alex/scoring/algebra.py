"""The algebra that the closed-form fits share."""

from contextlib import suppress

import torch
from torch import Tensor

WIDEST = 1024  # most numbers that a projection keeps


def label_means(features: Tensor, labels: Tensor, count: int) -> Tensor:
    sums = torch.zeros(count, features.shape[1]).index_add_(0, labels, features)
    return sums / torch.bincount(labels, minlength=count).clamp(min=1)[:, None]


def within_label_spread(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The variances, and their directions, of what differs between images of one label."""
    residuals = features - label_means(features, labels, int(labels.max()) + 1)[labels]
    variances, directions = eigen(residuals.T @ residuals / len(residuals))
    return variances.clamp(min=0) + 1e-10, directions


def main_directions(covariance: Tensor, count: int) -> Tensor:
    return eigen(covariance)[1].flip(1)[:, :count]


def eigen(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    """Values, rising, and vectors. float32 is twice as fast, but can fail on many zero values."""
    with suppress(torch.linalg.LinAlgError):
        values, vectors = torch.linalg.eigh(symmetric)
        if values.isfinite().all() and vectors.isfinite().all():
            return values, vectors
    values, vectors = torch.linalg.eigh(symmetric.double())
    return values.float(), vectors.float()
