"""What the training loop asks of a task, and the algebra that both closed-form fits share."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]
WIDEST = 1024  # most numbers that a projection keeps


@dataclass(frozen=True)
class Solution:
    """A head for centred features: `features @ projection @ weight.T + bias`."""

    score: float  # on val, from 0 to 1; what candidates are compared by
    headline: float  # Recall@1 or top-1 on val
    method: str
    projection: Tensor
    weight: Tensor
    bias: Tensor


class Task(Protocol):
    def head_width(self) -> int:
        """The head's outputs, where no fit has settled them."""

    def order(self, random: np.random.Generator | None) -> Indices:
        """One pass over the training images; in stored order without `random`."""

    def targets(self, indices: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        """What `loss` needs to know about a batch."""

    def loss(self, outputs: Tensor, targets: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The batch's loss and its error rate."""

    def validate(self, outputs: Tensor) -> dict[str, float]:
        """`score`, `error`, `loss` and more, from an output for each image of val."""

    def solve(self, train: Tensor, val: Tensor, *, final: bool) -> Solution:
        """The best head for the features of the first images of each split."""

    def calibrate(self, outputs: Tensor) -> dict[str, Any]:
        """What inference needs to turn outputs into answers, settled on val."""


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
