"""The matching head, in closed form."""

from dataclasses import replace

import torch
from torch import Tensor

from pipeline_alex.scoring.algebra import WIDEST, eigen, within_label_spread
from pipeline_alex.scoring.outputs import Outputs
from pipeline_alex.tasks.match.search import search_split
from pipeline_alex.tasks.parts import Solution

# Added to the within-item variances, in units of their mean. The first leaves features as they are.
_SHRINKAGES = (1e6, 10.0, 2.0, 0.5, 0.15)
_FIT_WIDTH = 256
# Partly evening out the kept directions lifts the weak ones, which may be detail or noise.
_EVENED_WIDTH, _EVENING = 320, 0.125
_ROUNDING = 1e-5  # a smaller share of the largest variance is no variance


def solve(
    train: Tensor, labels: Tensor, val: Outputs, asked: int | None, *, final: bool, evens: bool
) -> Solution:
    """Whiten by what varies within an item, then keep the directions that vary most.

    `asked` is the embedding's width, if the user has set one.
    """
    variances, directions = within_label_spread(train, labels)
    covariance = directions.T @ (train.T @ train) @ directions
    shapes = [(width, 0.0) for width in ([asked] if asked else [_FIT_WIDTH, WIDEST])]
    shapes += [(asked or _EVENED_WIDTH, _EVENING)] * (final and evens)
    solutions = []
    for shrinkage in _SHRINKAGES if final else (_SHRINKAGES[0], 2.0, 0.3):
        scale = (variances / variances.mean() + shrinkage).rsqrt()
        scale /= scale.max()
        spread, main = (part.flip(-1) for part in eigen(covariance * scale * scale[:, None]))
        spread = (spread / spread[0].clamp(min=1e-12)).clamp(min=1e-6)
        if final and len(train) < min(WIDEST, len(main)):
            main = _with_seeded_null_space(main, int((spread > _ROUNDING).sum()), directions)
        for width, evening in shapes:
            projection = (directions * scale) @ (main * spread**-evening)[:, :width]
            scores = search_split(replace(val, values=val.values @ projection)).scores()
            kept = projection.shape[1]
            how = "not whitened" if shrinkage == _SHRINKAGES[0] else f"shrinkage {shrinkage:g}"
            method = f"{how}, {kept} numbers" + (", evened" if evening else "")
            head = torch.eye(asked or kept, kept), torch.zeros(asked or kept)
            score = scores["map_at_r"], scores["recall_at_1"]
            solutions.append(Solution(*score, method, projection, *head))
    return max(solutions, key=lambda solution: solution.score)


def _with_seeded_null_space(main: Tensor, rank: int, directions: Tensor) -> Tensor:
    """Few images leave the eigenvectors past their rank to rounding, which differs by device."""
    null = main[:, rank:]
    seeded = torch.randn(null.shape, generator=torch.Generator().manual_seed(0))
    rotation = torch.linalg.qr(null.T @ directions.T @ seeded).Q
    return torch.cat([main[:, :rank], null @ rotation], dim=1)
