"""Principal component analysis."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

MAX_DIMENSIONS = 1024  # that a linear probe's projection keeps
_NEGLIGIBLE = 1e-5  # a smaller share of the largest variance is rounding


@dataclass(frozen=True)
class Pca:
    variances: Tensor  # (K,), largest first
    components: Tensor  # (D, K), orthonormal

    @classmethod
    def fit(cls, centred: Tensor, dimensions: int) -> "Pca":
        """With fewer samples than features, it keeps only components that have any variance."""
        samples, features = centred.shape
        if features <= samples:
            return cls.of_covariance(centred.T @ centred / samples).first(dimensions)
        gram = cls.of_covariance(centred @ centred.T / samples)  # the smaller matrix
        gram = gram.first(min(dimensions, gram.rank))
        return cls(gram.variances, normalize(centred.T @ gram.components, dim=0))

    @classmethod
    def of_covariance(cls, covariance: Tensor) -> "Pca":
        variances, components = _eigh(covariance)
        return cls(variances.flip(0).clamp(min=0), components.flip(1))

    @property
    def rank(self) -> int:
        return max(1, int((self.variances > _NEGLIGIBLE * self.variances[0]).sum()))

    def first(self, dimensions: int) -> "Pca":
        return Pca(self.variances[:dimensions], self.components[:, :dimensions])

    def whitening(self, power: float, floor: Tensor | float = 0.0) -> Tensor:
        """PCA whitening, `(D, K)`: full at a power of 0.5, and partial below it.

        `floor` is added to each variance, so that weak components are not magnified without limit.
        """
        variances = (self.variances + floor).clamp(min=1e-12)
        return self.components * (variances / variances[0]).clamp(min=1e-6) ** -power


def _eigh(symmetric: Tensor) -> tuple[Tensor, Tensor]:
    """float32 is twice as fast, but can fail on a matrix with many zero eigenvalues."""
    with suppress(torch.linalg.LinAlgError):
        values, vectors = torch.linalg.eigh(symmetric)
        if values.isfinite().all() and vectors.isfinite().all():
            return values, vectors
    values, vectors = torch.linalg.eigh(symmetric.double())
    return values.float(), vectors.float()
