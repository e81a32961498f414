"""Linear heads for many columns, which share the principal components of their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pipeline_alex.linear.logistic import logistic_path
from pipeline_alex.linear.pca import MAX_DIMENSIONS, Pca
from pipeline_alex.linear.within_class import Head, Lda
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, TagColumn
from pipeline_alex.tasks.tag.losses import total_loss

_PENALTIES = (0.3, 0.03, 0.003)
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class PcaSpace:
    """Some of the features, in their principal components, scaled to a typical length of 1."""

    place: slice  # among all the features
    directions: Tensor
    variances: Tensor
    train: Tensor

    @classmethod
    def of(cls, features: Tensor, place: slice) -> "PcaSpace":
        own = features[:, place]
        pca = Pca.fit(own, MAX_DIMENSIONS)
        pca, total = pca.first(pca.rank), own.square().sum(dim=1).mean().clamp(min=1e-12)
        directions = pca.components / total.sqrt()
        return cls(place, directions, (pca.variances / total).clamp(min=1e-10), own @ directions)


def closed_form_heads(
    space: PcaSpace, column: TagColumn, truth: Tensor, shrinkages: Sequence[float]
) -> Iterator[Head]:
    """Ridge regression for each tag, which in principal components is a division.

    An exclusive column gets LDA, within the span of those weights, where its solution lies.
    """
    counts, filled = (truth == YES).sum(dim=0), (truth != UNKNOWN).sum(dim=0)
    frequency = (counts + 0.5) / (filled + 1)
    covariances = torch.zeros(len(column.tags), len(space.variances))
    for features, own in zip(
        space.train.split(_ROWS_AT_ONCE), truth.split(_ROWS_AT_ONCE), strict=True
    ):
        centred = torch.where(own != UNKNOWN, own - counts / filled.clamp(min=1), 0)
        covariances += centred.T @ features
    mean_differences = covariances / ((filled + 1) * frequency * (1 - frequency))[:, None]
    for shrinkage in shrinkages:
        ridge = float(shrinkage * space.variances.mean())
        weight = mean_differences / (space.variances + ridge)
        if column.exclusive and counts.any():
            yield _lda_within(weight, space.train, truth, ridge)
        else:
            yield weight, frequency.logit()


def logistic_heads(space: PcaSpace, columns: Sequence[TagColumn], truth: Tensor) -> Iterator[Head]:
    """For all the columns at once."""
    frequency = ((truth == YES).sum(dim=0) + 0.5) / ((truth != UNKNOWN).sum(dim=0) + 1)
    is_exclusive = torch.tensor([column.exclusive for column in columns for _ in column.tags])
    bias = torch.where(is_exclusive, frequency.log(), frequency.logit())
    return logistic_path(space.train, partial(total_loss, columns, truth=truth), bias, _PENALTIES)


def _lda_within(directions: Tensor, features: Tensor, truth: Tensor, ridge: float) -> Head:
    basis, is_filled = torch.linalg.qr(directions.T).Q, (truth == YES).any(dim=1)
    lda = Lda.fit((features @ basis)[is_filled], truth[is_filled].argmax(dim=1), len(directions))
    weight, bias = lda.head_of_seen_classes(ridge / lda.within.mean_variance)
    return weight @ basis.T, bias
