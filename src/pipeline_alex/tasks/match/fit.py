"""The matching head, in closed form."""

from dataclasses import replace

import torch
from torch import Tensor

from pipeline_alex.scoring.algebra import WIDEST, main_directions, within_label_spread
from pipeline_alex.scoring.outputs import Outputs
from pipeline_alex.tasks.match.search import search_split
from pipeline_alex.tasks.parts import Solution

# Added to the within-item variances, in units of their mean. The first leaves features as they are.
_SHRINKAGES = (1e6, 10.0, 2.0, 0.5, 0.15)
_FIT_WIDTH = 256


def solve(
    train: Tensor, labels: Tensor, val: Outputs, asked: int | None, *, final: bool
) -> Solution:
    """Whiten by what varies within an item, then keep the directions that vary most.

    `asked` is the embedding's width, if the user has set one.
    """
    variances, directions = within_label_spread(train, labels)
    covariance = directions.T @ (train.T @ train) @ directions
    widths = [asked] if asked else [_FIT_WIDTH, WIDEST]
    solutions = []
    for shrinkage in _SHRINKAGES if final else (_SHRINKAGES[0], 2.0, 0.3):
        scale = (variances / variances.mean() + shrinkage).rsqrt()
        scale /= scale.max()
        main = main_directions(covariance * scale * scale[:, None], max(widths))
        for width in widths:
            projection = (directions * scale) @ main[:, :width]
            scores = search_split(replace(val, values=val.values @ projection)).scores()
            kept = projection.shape[1]
            how = "not whitened" if shrinkage == _SHRINKAGES[0] else f"shrinkage {shrinkage:g}"
            method = f"{how}, {kept} numbers"
            head = torch.eye(asked or kept, kept), torch.zeros(asked or kept)
            score = scores["map_at_r"], scores["recall_at_1"]
            solutions.append(Solution(*score, method, projection, *head))
    return max(solutions, key=lambda solution: solution.score)
