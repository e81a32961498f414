"""The tagging head. Each column takes the views and the fits that suit it best on val."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.tasks.parts import Solution
from pipeline_alex.tasks.tag.calibration import column_scaling
from pipeline_alex.tasks.tag.columns import YES, Column, with_places
from pipeline_alex.tasks.tag.heads import Head, Space, discriminants, regressions
from pipeline_alex.tasks.tag.losses import by_column, column_loss
from pipeline_alex.tasks.tag.scores import average_precisions, column_score, mean_of_known

_SHRINKAGES, _QUICK_SHRINKAGES = (30.0, 5.0, 1.0, 0.2), (5.0, 0.5)
_BLENDED = 4
_MOST_LOGISTIC_LOGITS = 20_000_000  # images times tags
_MOST_VAL_LOGITS = 5_000_000
_COMPONENTS = 256


@dataclass(frozen=True)
class Examples:
    features: Tensor
    truth: Tensor


@dataclass(frozen=True, eq=False)
class Candidate:
    """A calibrated head for one column."""

    space: Space
    head: Head
    val_logits: Tensor
    loss: float


class Contest:
    """The candidates for one column."""

    def __init__(self, column: Column, train_truth: Tensor, val_truth: Tensor) -> None:
        self.column, self.train_truth, self.val_truth = column, train_truth, val_truth
        self.candidates: list[Candidate] = []

    def enter(self, space: Space, val: Tensor, head: Head) -> None:
        weight, bias = head
        logits = val @ weight.T + bias
        scale, shift = column_scaling(self.column, logits, self.val_truth)
        head, logits = (weight * scale[:, None], bias * scale + shift), logits * scale + shift
        self.candidates.append(Candidate(space, head, logits, self._loss(logits)))

    @property
    def leader(self) -> Candidate:
        return min(self.candidates, key=lambda candidate: candidate.loss)

    def blend(self) -> list[Candidate]:
        """The leader, and those that most help the mean of the logits. One may come twice."""
        chosen = [self.leader]
        while len(chosen) < _BLENDED:
            total, count = sum(c.val_logits for c in chosen), len(chosen) + 1
            losses = [self._loss((total + c.val_logits) / count) for c in self.candidates]
            chosen.append(self.candidates[int(np.argmin(losses))])
        return chosen

    def score(self, logits: Tensor) -> float:
        """The plain score is too coarse on a small val, so the likelihood counts as much."""
        plain = column_score(self.column, logits.numpy(), self.val_truth.numpy())
        answers = int((self.val_truth == YES).sum())
        return (plain + math.exp(-self._loss(logits) / answers)) / 2 if answers else math.nan

    def _loss(self, logits: Tensor) -> float:
        return float(column_loss(self.column, logits, self.val_truth))


def solve(
    columns: list[Column], train: Examples, val: Examples, widths: Sequence[int], *, final: bool
) -> Solution:
    rows = _MOST_VAL_LOGITS // val.truth.shape[1]
    val = Examples(val.features[:rows], val.truth[:rows])
    places = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))] * (len(widths) > 1)
    spaces = [Space.of(train.features, place) for place in (slice(None), *places)]
    contests = [
        Contest(column, own, val.truth[:, place])
        for (column, (own,)), (_, place) in zip(
            by_column(columns, train.truth), with_places(columns), strict=True
        )
    ]
    held_out = {space: val.features[:, space.place] @ space.directions for space in spaces}
    for space in spaces:
        for contest in contests:
            shrinkages = _SHRINKAGES if final else _QUICK_SHRINKAGES
            for head in discriminants(space, contest.column, contest.train_truth, shrinkages):
                contest.enter(space, held_out[space], head)
    if final and train.truth.numel() <= _MOST_LOGISTIC_LOGITS:
        leaders = [contest.leader.space for contest in contests]
        for space in dict.fromkeys(leaders):
            own = [c for c, leader in zip(contests, leaders, strict=True) if leader is space]
            _enter_regressions(space, held_out[space], own)
    return _solution(contests, spaces, train.features.shape[1], val.truth)


def factored(weight: Tensor, space: Space) -> tuple[Tensor, Tensor]:
    """A narrow projection, and the same head after it.

    It keeps the head's own directions, and the main components for `embed` and for tuning.
    """
    main = space.directions[:, :_COMPONENTS]
    basis, scale = torch.linalg.qr(torch.cat([main, weight.T], dim=1)).Q, main[:, 0].norm()
    scale = scale if scale > 0 else 1.0
    return basis * scale, weight @ basis / scale


def _enter_regressions(space: Space, val: Tensor, contests: list[Contest]) -> None:
    columns = [contest.column for contest in contests]
    truth = torch.cat([contest.train_truth for contest in contests], dim=1)
    for weight, bias in regressions(space, columns, truth):
        for contest, (_, place) in zip(contests, with_places(columns), strict=True):
            contest.enter(space, val, (weight[place], bias[place]))


def _solution(contests: list[Contest], spaces: list[Space], width: int, truth: Tensor) -> Solution:
    weights, biases, logits, scores, methods = [], [], [], [], []
    for contest in contests:
        blend, weight = contest.blend(), torch.zeros(len(contest.column.tags), width)
        for part in blend:
            weight[:, part.space.place] += part.head[0] @ part.space.directions.T / len(blend)
        weights.append(weight)
        biases.append(torch.stack([part.head[1] for part in blend]).mean(dim=0))
        logits.append(torch.stack([part.val_logits for part in blend]).mean(dim=0))
        scores.append(contest.score(logits[-1]))
        if contest.column.exclusive:
            logits[-1] = logits[-1].log_softmax(dim=1)
        most = Counter(spaces.index(part.space) for part in blend).most_common(1)[0][0]
        methods.append(f"{contest.column.title} ({f'view {most}' if most else 'all views'})")
    projection, weight = factored(torch.cat(weights), spaces[0])
    precisions = average_precisions(torch.cat(logits, dim=1).numpy(), truth.numpy())
    parts = tuple(score for score in scores if not math.isnan(score)) or (0.0,)
    return Solution(
        score=float(np.mean(parts)),
        headline=float(np.nan_to_num(mean_of_known(precisions[0]))),
        method="blended linear fits, mainly on: " + ", ".join(methods),
        projection=projection,
        weight=weight,
        bias=torch.cat(biases),
        parts=parts,
    )
