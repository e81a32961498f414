"""The tagging head. Each column takes the feature sources and the fits that suit it best on val.

Its head is the mean of up to four of them, by greedy ensemble selection.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.linear.logistic import MAX_LOGITS
from pipeline_alex.linear.within_class import Head
from pipeline_alex.tasks.parts import LinearProbe
from pipeline_alex.tasks.tag.calibration import column_scaling
from pipeline_alex.tasks.tag.columns import YES, TagColumn, with_places
from pipeline_alex.tasks.tag.heads import PcaSpace, closed_form_heads, logistic_heads
from pipeline_alex.tasks.tag.losses import by_column, column_loss
from pipeline_alex.tasks.tag.scores import average_precisions, column_score, mean_of_known

_SHRINKAGES, _QUICK_SHRINKAGES = (30.0, 5.0, 1.0, 0.2), (5.0, 0.5)
_ENSEMBLE_SIZE = 4
_MOST_VAL_LOGITS = 5_000_000
_COMPONENTS = 256


@dataclass(frozen=True)
class Examples:
    features: Tensor
    truth: Tensor


@dataclass(frozen=True, eq=False)
class CalibratedHead:
    """A calibrated head for one column."""

    space: PcaSpace
    head: Head
    val_logits: Tensor
    loss: float


class HeadSelection:
    """The candidates for one column."""

    def __init__(self, column: TagColumn, train_truth: Tensor, val_truth: Tensor) -> None:
        self.column, self.train_truth, self.val_truth = column, train_truth, val_truth
        self.candidates: list[CalibratedHead] = []

    def add(self, space: PcaSpace, val: Tensor, head: Head) -> None:
        weight, bias = head
        logits = val @ weight.T + bias
        scale, shift = column_scaling(self.column, logits, self.val_truth)
        head, logits = (weight * scale[:, None], bias * scale + shift), logits * scale + shift
        self.candidates.append(CalibratedHead(space, head, logits, self._loss(logits)))

    @property
    def best(self) -> CalibratedHead:
        return min(self.candidates, key=lambda candidate: candidate.loss)

    def ensemble(self) -> list[CalibratedHead]:
        """The best, and those that most lower the loss of the mean logits. One may come twice."""
        chosen = [self.best]
        while len(chosen) < _ENSEMBLE_SIZE:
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


def fit_probe(
    columns: list[TagColumn], train: Examples, val: Examples, widths: Sequence[int], *, quick: bool
) -> LinearProbe:
    rows = _MOST_VAL_LOGITS // val.truth.shape[1]
    val = Examples(val.features[:rows], val.truth[:rows])
    places = [slice(None)]  # all sources together, and then each alone
    if len(widths) > 1:
        places += (slice(*ends) for ends in pairwise(accumulate(widths, initial=0)))
    spaces = [PcaSpace.of(train.features, place) for place in places]
    selections = [
        HeadSelection(column, own, val.truth[:, place])
        for (column, (own,)), (_, place) in zip(
            by_column(columns, train.truth), with_places(columns), strict=True
        )
    ]
    held_out = {space: val.features[:, space.place] @ space.directions for space in spaces}
    for space in spaces:
        for selection in selections:
            shrinkages = _QUICK_SHRINKAGES if quick else _SHRINKAGES
            for head in closed_form_heads(
                space, selection.column, selection.train_truth, shrinkages
            ):
                selection.add(space, held_out[space], head)
    if not quick and train.truth.numel() <= MAX_LOGITS:
        best_spaces = [selection.best.space for selection in selections]
        for space in dict.fromkeys(best_spaces):
            own = [c for c, best in zip(selections, best_spaces, strict=True) if best is space]
            _add_logistic_heads(space, held_out[space], own)
    return _ensemble_probe(selections, spaces, train.features.shape[1], val.truth)


def factored(weight: Tensor, space: PcaSpace) -> tuple[Tensor, Tensor]:
    """A narrow projection, and the same head after it.

    It keeps the head's own directions, and the main components for `embed` and for tuning.
    """
    main = space.directions[:, :_COMPONENTS]
    basis, scale = torch.linalg.qr(torch.cat([main, weight.T], dim=1)).Q, main[:, 0].norm()
    scale = scale if scale > 0 else 1.0
    return basis * scale, weight @ basis / scale


def _add_logistic_heads(space: PcaSpace, val: Tensor, selections: list[HeadSelection]) -> None:
    columns = [selection.column for selection in selections]
    truth = torch.cat([selection.train_truth for selection in selections], dim=1)
    for weight, bias in logistic_heads(space, columns, truth):
        for selection, (_, place) in zip(selections, with_places(columns), strict=True):
            selection.add(space, val, (weight[place], bias[place]))


def _ensemble_probe(
    selections: list[HeadSelection], spaces: list[PcaSpace], width: int, truth: Tensor
) -> LinearProbe:
    weights, biases, logits, scores, methods = [], [], [], [], []
    for selection in selections:
        ensemble, weight = selection.ensemble(), torch.zeros(len(selection.column.tags), width)
        for part in ensemble:
            weight[:, part.space.place] += part.head[0] @ part.space.directions.T / len(ensemble)
        weights.append(weight)
        biases.append(torch.stack([part.head[1] for part in ensemble]).mean(dim=0))
        logits.append(torch.stack([part.val_logits for part in ensemble]).mean(dim=0))
        scores.append(selection.score(logits[-1]))
        if selection.column.exclusive:
            logits[-1] = logits[-1].log_softmax(dim=1)
        most = Counter(spaces.index(part.space) for part in ensemble).most_common(1)[0][0]
        methods.append(f"{selection.column.title} ({f'source {most}' if most else 'all sources'})")
    projection, weight = factored(torch.cat(weights), spaces[0])
    precisions = average_precisions(torch.cat(logits, dim=1).numpy(), truth.numpy())
    parts = tuple(score for score in scores if not math.isnan(score)) or (0.0,)
    return LinearProbe(
        score=float(np.mean(parts)),
        headline=float(np.nan_to_num(mean_of_known(precisions[0]))),
        method="an ensemble of linear heads, mainly on: " + ", ".join(methods),
        projection=projection,
        weight=weight,
        bias=torch.cat(biases),
        subscores=parts,
    )
