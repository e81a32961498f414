"""Platt scaling and a decision threshold for each tag, both fitted on val."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.metrics.arrays import Floats, Integers
from pipeline_alex.metrics.classification import best_temperature
from pipeline_alex.metrics.logit import newton_fit
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, TagColumn, Truth, all_tags
from pipeline_alex.tasks.tag.losses import by_column
from pipeline_alex.tasks.tag.scores import ranked_counts
from pipeline_alex.tasks.tag.thresholds import TagThresholds

_MOST_CELLS = 1_000_000  # in one regression
# L2 penalties on the change of:
_COLUMN_RIDGES = (0.1, 2.0, 0.5)  # the slope, the weight of each tag's mean logit, and the shift
_TAG_RIDGES = (4.0, 2.0)  # one tag's slope, as a share of its column's, and its shift
_MAX_FIRST_SLOPE, _MIN_SLOPE = 3.0, 0.05  # of the spread of a column's logits
_LOWEST_THRESHOLD, _PRIOR_EXAMPLES = 0.25, 5


class TagCalibration(TagThresholds):
    """The lists have a number for each tag, whose calibrated logit is `logit * scale + shift`."""

    scale: list[float]
    shift: list[float]

    @classmethod
    def plain(cls, columns: list[TagColumn]) -> "TagCalibration":
        n = len(all_tags(columns))
        return cls(columns=columns, scale=[1.0] * n, shift=[0.0] * n, threshold=[0.5] * n)

    def probabilities(self, logits: Tensor) -> Tensor:
        calibrated = logits * logits.new_tensor(self.scale) + logits.new_tensor(self.shift)
        parts = by_column(self.columns, calibrated)
        return torch.cat([x.softmax(dim=1) if c.exclusive else x.sigmoid() for c, (x,) in parts], 1)


def calibrate(
    columns: list[TagColumn], logits: Tensor, truth: Truth, groups: Integers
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


def column_scaling(column: TagColumn, logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Each tag's scale and shift, from a temperature or else one Platt scaling for them all."""
    ones, filled = torch.ones(len(column.tags)), (truth != UNKNOWN).any(dim=1)
    if not filled.any() or (column.exclusive and len(ones) == 1):
        return ones, ones * 0
    logits, truth = logits[filled], truth[filled]
    if column.exclusive:
        return ones / best_temperature(logits, truth.argmax(dim=1).numpy()), ones * 0
    centre, rows = logits.mean(dim=0), _MOST_CELLS // len(ones)
    spread = float((logits - centre).square().mean().sqrt().clamp(min=1e-4))
    away, slope = (logits[:rows] - centre) / spread, min(spread, _MAX_FIRST_SLOPE)
    inputs = torch.stack([away, centre.expand_as(away), torch.ones_like(away)], dim=2)
    start, known = (centre + slope * away).reshape(1, -1), truth[:rows].reshape(1, -1)
    steeper, more, shift = _regress(inputs.reshape(1, -1, 3), start, known, 1.0, _COLUMN_RIDGES)[0]
    scale = (slope + steeper).clamp(min=_MIN_SLOPE) / spread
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
        found.append(_regress(inputs, own, known, weights, _TAG_RIDGES))
    steeper, moved = torch.cat(found).T
    steeper = steeper.clamp(min=_MIN_SLOPE - 1)  # so that no tag's ranking is turned round
    return scale * (1 + steeper), shift + steeper * (shift - centre) + moved


def _regress(
    inputs: Tensor, offsets: Tensor, truth: Tensor, weights: Tensor | float, ridges: Sequence[float]
) -> Tensor:
    """Many small logistic regressions at once, on `(regressions, cases, inputs)`."""
    fitted = newton_fit(
        inputs[:, :, None].double().numpy(),
        right=(truth == YES)[..., None].numpy(),
        offsets=offsets[..., None].numpy(),
        case_weights=torch.where(truth == UNKNOWN, 0.0, weights).numpy(),
        ridges=np.array(ridges),
    )
    return torch.from_numpy(fitted).float()


def _thresholds(logits: Floats, truth: Truth) -> Sequence[float]:
    """Half of each tag's best F1 on val, which is where calibrated confidences give that F1.

    The very cut that won on val would follow its noise. A rare tag leans on its column.
    """
    best, examples = np.zeros(truth.shape[1]), (truth == YES).sum(axis=0)
    for tag in np.flatnonzero(examples):
        hits, predicted = ranked_counts(logits[:, tag], truth[:, tag], np.ones((1, len(truth))))
        best[tag] = (2 * hits / (predicted + examples[tag])).max()
    usual = best[examples > 0].mean() if examples.any() else 1.0
    shrunk = (best * examples + usual * _PRIOR_EXAMPLES) / (examples + _PRIOR_EXAMPLES)
    return np.maximum(_LOWEST_THRESHOLD, shrunk / 2).tolist()
