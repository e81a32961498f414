"""Cutting wide views down to their principal components, so that every later step is cheap."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline_alex.scoring.algebra import WIDEST, eigen, main_directions

_COMPONENTS = 768


@dataclass(frozen=True)
class Basis:
    mean: Tensor
    components: Tensor

    @classmethod
    def of(cls, view: Tensor) -> "Basis":
        mean = view.mean(dim=0)
        if view.shape[1] <= WIDEST:
            return cls(mean, torch.eye(view.shape[1]))
        centred = view - mean
        if view.shape[1] <= len(view):
            return cls(mean, main_directions(centred.T @ centred, _COMPONENTS))
        # With fewer images than numbers, the images' own products are the smaller matrix.
        variances, weights = eigen(centred @ centred.T)
        keep = min(_COMPONENTS, max(1, int((variances > 1e-5 * variances[-1]).sum())))
        return cls(
            mean, centred.T @ (weights[:, -keep:] / variances[-keep:].clamp(min=1e-12).sqrt())
        )

    def filled(self) -> "Basis":
        """Few images span too little of a view, so random directions stand in for the rest."""
        numbers, kept = self.components.shape
        if kept == numbers or kept >= _COMPONENTS // 2:
            return self
        count = _COMPONENTS - kept
        others = torch.randn(numbers, count, generator=torch.Generator().manual_seed(0))
        others -= self.components @ (self.components.T @ others)
        return Basis(self.mean, torch.cat([self.components, others / count**0.5], dim=1))

    def __call__(self, view: Tensor) -> Tensor:
        return (view - self.mean) @ self.components


def bases_of(batches: Iterable[list[Tensor]]) -> list[Basis]:
    return [Basis.of(torch.cat(parts)) for parts in zip(*batches, strict=True)]


def reduced(batches: Iterable[list[Tensor]], bases: list[Basis]) -> list[Tensor]:
    parts = ([basis(view) for basis, view in zip(bases, views, strict=True)] for views in batches)
    return [torch.cat(part) for part in zip(*parts, strict=True)]
