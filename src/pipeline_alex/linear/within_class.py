"""Within-class covariance: whitening by it (WCCN), and linear discriminant analysis (LDA).

Shrinkage is added to each within-class variance, in units of their mean.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pipeline_alex.linear.pca import Pca

Head = tuple[Tensor, Tensor]  # weight (classes, D) and bias (classes,)


def class_means(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    sums = torch.zeros(classes, features.shape[1]).index_add_(0, labels, features)
    return sums / torch.bincount(labels, minlength=classes).clamp(min=1)[:, None]


def class_residuals(features: Tensor, labels: Tensor) -> Tensor:
    """Each row less the mean of its class."""
    classes, numbers = labels.unique(return_inverse=True)
    return features - class_means(features, numbers, len(classes))[numbers]


@dataclass(frozen=True)
class WithinClass:
    covariance: Tensor

    @classmethod
    def of(cls, residuals: Tensor) -> "WithinClass":
        return cls(residuals.T @ residuals / max(1, len(residuals)))

    @property
    def mean_variance(self) -> float:
        return float(self.covariance.diagonal().mean()) + 1e-10

    def whitening(self, shrinkage: float) -> Tensor:
        """`(D, D)`. It scales down the directions in which the images of one class differ."""
        return self._pca.components * (self._pca.variances / self.mean_variance + shrinkage).rsqrt()

    @cached_property
    def _pca(self) -> Pca:
        return Pca.of_covariance(self.covariance)


@dataclass(frozen=True)
class Lda:
    means: Tensor  # (classes, D)
    counts: Tensor  # (classes,), the weight of each class's samples
    within: WithinClass

    @classmethod
    def fit(
        cls, centred: Tensor, labels: Tensor, classes: int, weights: Tensor | None = None
    ) -> "Lda":
        weights = torch.ones(len(labels)) if weights is None else weights
        counts = torch.zeros(classes).index_add_(0, labels, weights)
        sums = torch.zeros(classes, centred.shape[1])
        sums.index_add_(0, labels, centred * weights[:, None])
        means = sums / counts.clamp(min=1e-6)[:, None]
        scales = (weights / weights.mean().clamp(min=1e-6)).sqrt()
        return cls(means, counts, WithinClass.of((centred - means[labels]) * scales[:, None]))

    def head(self, shrinkage: float, log_prior: Tensor | None = None) -> Head:
        """By default, the prior follows the counts. A class with no sample lies at the origin."""
        whitening = self.within.whitening(shrinkage)
        # Dividing the shrunk covariance by 1 + shrinkage keeps its trace.
        weight = self.means @ whitening @ whitening.T * (1 + shrinkage) / self.within.mean_variance
        log_prior = (self.counts + 1).log() if log_prior is None else log_prior
        return weight, log_prior - (weight * self.means).sum(dim=1) / 2

    def head_of_seen_classes(self, shrinkage: float, *, balanced: bool = False) -> Head:
        """Like `head`, but a class with no sample is never the answer."""
        prior = self.counts.sign() if balanced else self.counts
        weight, bias = self.head(shrinkage, prior.clamp(min=1e-3).log())
        return weight, torch.where(self.counts > 0, bias, bias.min() - 3)
