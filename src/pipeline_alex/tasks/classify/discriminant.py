"""Discriminant analysis that is quick enough to repeat: for folds, and for rounds of guessing."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline_alex.scoring.algebra import main_directions

_WIDTH = 384


def narrowing(features: Tensor) -> Tensor:
    """The projection to their main directions."""
    return main_directions(features.T @ features, _WIDTH)


@dataclass(frozen=True)
class Discriminant:
    means: Tensor
    covariance: Tensor
    counts: Tensor

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, weights: Tensor, classes: int) -> "Discriminant":
        counts = torch.zeros(classes).index_add_(0, labels, weights)
        sums = torch.zeros(classes, features.shape[1])
        means = sums.index_add_(0, labels, features * weights[:, None])
        means /= counts.clamp(min=1e-6)[:, None]
        residuals = (features - means[labels]) * weights.sqrt()[:, None]
        return cls(means, residuals.T @ residuals / weights.sum().clamp(min=1e-6), counts)

    def head(self, shrinkage: float) -> tuple[Tensor, Tensor]:
        """Weight and bias. A class with no image scores as the centre does."""
        ridge = shrinkage * self.covariance.diagonal().mean() + 1e-8
        shrunk = (self.covariance + ridge * torch.eye(len(self.covariance))) / (1 + shrinkage)
        weight = torch.linalg.solve(shrunk, self.means.T).T
        return weight, (self.counts + 1).log() - (weight * self.means).sum(dim=1) / 2
