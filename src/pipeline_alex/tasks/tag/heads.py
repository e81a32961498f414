"""Linear heads for many columns, which share the principal components of their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.scoring.algebra import WIDEST, eigen, label_means
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, Column
from pipeline_alex.tasks.tag.losses import total_loss

_PENALTIES = (0.3, 0.03, 0.003)  # on the sum of losses, for features of length 1
_ITERATIONS = 20
_USUAL_CURVATURE = 0.02  # of an image's loss near the solution
_ROWS_AT_ONCE = 8192

Head = tuple[Tensor, Tensor]  # weight and bias


@dataclass(frozen=True, eq=False)
class Space:
    """Some of the features, in their principal components, scaled to a typical length of 1."""

    place: slice
    directions: Tensor
    variances: Tensor
    train: Tensor

    @classmethod
    def of(cls, features: Tensor, place: slice) -> "Space":
        own = features[:, place]
        is_wide = own.shape[1] > len(own)  # so the images' own products are the smaller matrix
        variances, directions = eigen((own @ own.T if is_wide else own.T @ own) / len(own))
        total = variances.sum().clamp(min=1e-12)
        count = min(WIDEST, max(1, int((variances > 1e-6 * total).sum())))
        variances, directions = variances.flip(0)[:count], directions.flip(1)[:, :count]
        directions = (
            normalize(own.T @ directions, dim=0) if is_wide else directions
        ) / total.sqrt()
        return cls(place, directions, (variances / total).clamp(min=1e-10), own @ directions)


def discriminants(
    space: Space, column: Column, truth: Tensor, shrinkages: Sequence[float]
) -> Iterator[Head]:
    """Linear discriminant analysis, with no large matrix to invert for any column.

    Its solution lies among the tags' mean differences, divided by the shrunk total variances.
    """
    counts, filled = (truth == YES).sum(dim=0), (truth != UNKNOWN).sum(dim=0)
    share = (counts + 0.5) / (filled + 1)
    sums = torch.zeros(len(column.tags), len(space.variances))
    for features, own in zip(*(x.split(_ROWS_AT_ONCE) for x in (space.train, truth)), strict=True):
        sums += ((own - counts / filled.clamp(min=1)) * (own != UNKNOWN)).T @ features
    differences = sums / ((filled + 1) * share * (1 - share))[:, None]
    for shrinkage in shrinkages:
        ridge = shrinkage * space.variances.mean()
        weight = differences / (space.variances + ridge)
        if column.exclusive and counts.any():
            yield _among(weight, space.train, truth, ridge)
        else:
            yield weight, share.logit()


def _among(directions: Tensor, features: Tensor, truth: Tensor, ridge: Tensor) -> Head:
    basis, filled = torch.linalg.qr(directions.T).Q, (truth == YES).any(dim=1)
    points, labels = (features @ basis)[filled], truth[filled].argmax(dim=1)
    means = label_means(points, labels, len(directions))
    residuals = points - means[labels]
    within = residuals.T @ residuals / len(points) + ridge * torch.eye(basis.shape[1])
    weight, counts = torch.linalg.solve(within, means.T).T, (truth == YES).sum(dim=0)
    bias = counts.clamp(min=1).log() - (weight * means).sum(dim=1) / 2
    # A value without training images sits at the centre, and must not win there.
    return weight @ basis.T, torch.where(counts > 0, bias, bias.min() - 3)


def regressions(space: Space, columns: Sequence[Column], truth: Tensor) -> Iterator[Head]:
    """Logistic regression for all the columns at once. Each penalty starts from the one before."""
    share = ((truth == YES).sum(dim=0) + 0.5) / ((truth != UNKNOWN).sum(dim=0) + 1)
    exclusive = torch.tensor([column.exclusive for column in columns for _ in column.tags])
    weight = torch.zeros(len(share), len(space.variances))
    bias = torch.where(exclusive, share.log(), share.logit())
    for penalty in _PENALTIES:
        weight, bias = _regression(space, columns, truth, penalty, (weight, bias))
        yield weight, bias


def _regression(
    space: Space, columns: Sequence[Column], truth: Tensor, penalty: float, start: Head
) -> Head:
    """In units in which the loss curves alike in all directions, so that a few steps settle it."""
    curvature = _USUAL_CURVATURE * len(truth)
    units = (curvature * space.variances + penalty).rsqrt(), curvature**-0.5
    free = [(part / unit).requires_grad_() for part, unit in zip(start, units, strict=True)]
    solver = torch.optim.LBFGS(
        free, max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        solver.zero_grad()
        weight, bias = free[0] * units[0], free[1] * units[1]
        loss = total_loss(columns, space.train @ weight.T + bias, truth)
        loss = loss + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss.detach()

    solver.step(objective)
    return free[0].detach() * units[0], free[1].detach() * units[1]
