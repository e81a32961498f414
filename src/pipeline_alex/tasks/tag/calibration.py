"""Honest confidences and a threshold for each tag, both settled on val."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.records import Record, Stored
from pipeline_alex.scoring.classification import best_temperature
from pipeline_alex.tasks.parts import Indices
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, Column, Truth, all_tags, with_places
from pipeline_alex.tasks.tag.losses import by_column
from pipeline_alex.tasks.tag.scores import Flags, Floats, ranked_counts

_MOST_CELLS = 1_000_000  # in one regression
_STEPS, _SETTLED = 40, 0.02
_COLUMN_PULL = (0.1, 2.0, 0.5)  # on the slope, the weight of each tag's centre, and the shift
_TAG_PULL = 2.0  # on one tag's own shift, and on its slope as a share of its column's
_STEEPEST_START, _FLATTEST = 3.0, 0.05  # of the spread of a column's logits
_LOWEST_THRESHOLD, _TRUSTED = 0.25, 5


class TagCalibration(Record):
    """The lists have a number for each tag, whose calibrated logit is `logit * scale + shift`."""

    columns: list[Column]
    scale: list[float]
    shift: list[float]
    threshold: list[float]

    @classmethod
    def plain(cls, columns: list[Column]) -> "TagCalibration":
        n = len(all_tags(columns))
        return cls(columns=columns, scale=[1.0] * n, shift=[0.0] * n, threshold=[0.5] * n)

    def probabilities(self, logits: Tensor) -> Tensor:
        honest = logits * logits.new_tensor(self.scale) + logits.new_tensor(self.shift)
        parts = by_column(self.columns, honest)
        return torch.cat([x.softmax(dim=1) if c.exclusive else x.sigmoid() for c, (x,) in parts], 1)

    def applying(self, probabilities: Floats) -> Flags:
        said = probabilities >= np.array(self.threshold, np.float32)
        for column, place in with_places(self.columns):
            if column.exclusive:
                likeliest = probabilities[:, place].argmax(axis=1)
                said[:, place] = likeliest[:, None] == np.arange(len(column.tags))
        return said

    def rule(self) -> Stored:
        columns = list(with_places(self.columns))
        return {
            "exclusive": {c.title: c.tags for c, _ in columns if c.exclusive},
            "thresholds": {
                tag: threshold
                for c, place in columns
                if not c.exclusive
                for tag, threshold in zip(c.tags, self.threshold[place], strict=True)
            },
        }


def calibrate(
    columns: list[Column], logits: Tensor, truth: Truth, groups: Indices
) -> TagCalibration:
    # The photos of one product are one piece of evidence.
    weights = torch.from_numpy(1 / np.bincount(groups)[groups]).float()
    scales, shifts, thresholds = [], [], list[float]()
    for column, (own, known) in by_column(columns, logits, torch.from_numpy(truth)):
        scale, shift = column_scaling(column, own, known)
        if not column.exclusive:
            scale, shift = _tag_scaling(own, known, weights, scale, shift)
        scales += scale.tolist()
        shifts += shift.tolist()
        thresholds += (
            [0.5] * len(column.tags)
            if column.exclusive
            else _thresholds((own * scale + shift).numpy(), known.numpy())
        )
    return TagCalibration(columns=columns, scale=scales, shift=shifts, threshold=thresholds)


def column_scaling(column: Column, logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Each tag's scale and shift, from a temperature or else one Platt scaling for them all."""
    ones, filled = torch.ones(len(column.tags)), (truth != UNKNOWN).any(dim=1)
    if not filled.any() or (column.exclusive and len(ones) == 1):
        return ones, ones * 0
    logits, truth = logits[filled], truth[filled]
    if column.exclusive:
        return ones / best_temperature(logits, truth.argmax(dim=1).numpy()), ones * 0
    centre, rows = logits.mean(dim=0), _MOST_CELLS // len(ones)
    spread = float((logits - centre).square().mean().sqrt().clamp(min=1e-4))
    away, slope = (logits[:rows] - centre) / spread, min(spread, _STEEPEST_START)
    inputs = torch.stack([away, centre.expand_as(away), torch.ones_like(away)], dim=2)
    start, known = (centre + slope * away).reshape(1, -1), truth[:rows].reshape(1, -1)
    pull = torch.tensor([_COLUMN_PULL])
    steeper, more, shift = _regress(inputs.reshape(1, -1, 3), start, known, 1.0, pull)[0]
    scale = (slope + steeper).clamp(min=_FLATTEST) / spread
    return ones * scale, centre * (1 + more - scale) + shift


def _tag_scaling(
    logits: Tensor, truth: Tensor, weights: Tensor, scale: Tensor, shift: Tensor
) -> tuple[Tensor, Tensor]:
    """A tag leaves its column's scaling only as far as its own examples bear out."""
    start = (logits * scale + shift).T
    centre, tags = start.mean(dim=1), max(1, _MOST_CELLS // len(logits))
    found = []
    for own, middle, known in zip(*(x.split(tags) for x in (start, centre, truth.T)), strict=True):
        inputs = torch.stack([own - middle[:, None], torch.ones_like(own)], dim=2)
        pull = _TAG_PULL * torch.tensor([[2.0, 1.0]])
        found.append(_regress(inputs, own, known, weights, pull))
    steeper, moved = torch.cat(found).T
    steeper = steeper.clamp(min=_FLATTEST - 1)  # so that no tag's ranking is turned round
    return scale * (1 + steeper), shift + steeper * (shift - centre) + moved


def _regress(
    inputs: Tensor, start: Tensor, truth: Tensor, weights: Tensor | float, pull: Tensor
) -> Tensor:
    """Many small ridge logistic regressions at once, on `(regressions, cases, inputs)`.

    Newton's steps, damped so that they always descend. `start` is added to the logits.
    """
    wanted, counted = (truth == YES).float(), (truth != UNKNOWN) * weights
    found, logits, ridge = torch.zeros(inputs.shape[::2]), start, torch.diag_embed(pull)
    for _ in range(_STEPS):
        chance = logits.sigmoid()
        slope = (((chance - wanted) * counted)[:, None] @ inputs)[:, 0] + pull * found
        curvature = (inputs * (chance * (1 - chance) * counted)[..., None]).mT @ inputs + ridge
        step = torch.linalg.solve(curvature.double(), slope.double()[..., None]).float()
        change = (inputs @ step)[..., 0]
        largest = change.abs().amax(dim=1, keepdim=True).clamp(min=1e-6)
        damping = largest.log1p() / largest
        found, logits = found - damping * step[..., 0], logits - damping * change
        if largest.max() < _SETTLED:
            break
    return found


def _thresholds(logits: Floats, truth: Truth) -> Sequence[float]:
    """Half of each tag's best F1 on val, which is where honest confidences give that F1.

    The very cut that won on val would follow its noise. A rare tag leans on its column.
    """
    best, examples = np.zeros(truth.shape[1]), (truth == YES).sum(axis=0)
    for tag in np.flatnonzero(examples):
        hits, said = ranked_counts(logits[:, tag], truth[:, tag], np.ones((1, len(truth))))
        best[tag] = (2 * hits / (said + examples[tag])).max()
    usual = best[examples > 0].mean() if examples.any() else 1.0
    steadied = (best * examples + usual * _TRUSTED) / (examples + _TRUSTED)
    return np.maximum(_LOWEST_THRESHOLD, steadied / 2).tolist()
