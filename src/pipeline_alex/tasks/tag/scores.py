"""Scores of tags. A cell that is unknown counts neither for nor against the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.metrics.arrays import Doubles, Floats, Mask
from pipeline_alex.metrics.intervals import Z, bootstrap_weights, widened
from pipeline_alex.tasks.tag.columns import NO, UNKNOWN, YES, TagColumn, Truth, with_places

MAP, MICRO_F1, MACRO_F1, IMAGE_F1 = "mean_average_precision", "micro_f1", "macro_f1", "image_f1"
EXACT_MATCH = "exact_match"
_MOST_RESAMPLED_CELLS, _FEWEST_RESAMPLES, _MOST_RESAMPLES = 200_000_000, 30, 300


def accuracy_name(column: TagColumn) -> str:
    return f"accuracy_{column.title}"


def ranked_counts(values: Floats, truth: Truth, weights: Doubles) -> tuple[Doubles, Doubles]:
    """For one tag, the right and all the answers down to each distinct value, highest first."""
    known = np.flatnonzero(truth != UNKNOWN)
    order = known[np.argsort(-values[known], kind="stable")]
    ends = np.flatnonzero(np.diff(values[order], append=-np.inf))
    counted = weights[:, order]
    return (counted * truth[order]).cumsum(axis=1)[:, ends], counted.cumsum(axis=1)[:, ends]


def average_precisions(values: Floats, truth: Truth, weights: Doubles | None = None) -> Doubles:
    """`(resamples, tags)`, from each resample's weight for each image. NaN if no image has it."""
    weights = np.ones((1, len(truth))) if weights is None else weights
    found = np.full((len(weights), truth.shape[1]), np.nan)
    for tag in np.flatnonzero((truth == YES).any(axis=0)):
        hits, predicted = ranked_counts(values[:, tag], truth[:, tag], weights)
        area = np.diff(hits, prepend=0, axis=1) * hits / np.maximum(predicted, 1)
        found[:, tag] = ratio(area.sum(axis=1), hits[:, -1])
    return found


def rights(values: Floats, truth: Truth) -> Doubles:
    """For an exclusive column, 1 or 0 for each image, or NaN where its cell is blank."""
    answer = truth[np.arange(len(truth)), values.argmax(axis=1)]
    return np.where(answer == UNKNOWN, np.nan, answer.astype(float))


def column_score(column: TagColumn, values: Floats, truth: Truth) -> float:
    """Accuracy or mean average precision. NaN if nothing is known."""
    each = rights(values, truth)[None] if column.exclusive else average_precisions(values, truth)
    return float(mean_of_known(each)[0])


def ratio(part: Doubles, whole: Doubles) -> Doubles:
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)


def mean_of_known(values: Doubles, weights: Doubles | float = 1.0) -> Doubles:
    return ratio(np.nansum(values * weights, axis=-1), (~np.isnan(values) * weights).sum(axis=-1))


@dataclass(frozen=True)
class TagPredictions:
    """A model's answers beside the truth, each `(images, tags)`."""

    columns: Sequence[TagColumn]
    values: Floats  # higher for a likelier tag
    predicted: Mask
    truth: Truth

    def cells(self) -> tuple[Mask, Mask, Mask]:
        """The tags that were rightly given, wrongly given, and missed."""
        has = self.truth == YES
        return self.predicted & has, self.predicted & (self.truth == NO), ~self.predicted & has

    def per_image(self) -> dict[str, Doubles]:
        hits, wrong, missed = (cells.sum(axis=1) for cells in self.cells())
        # An image with no tag, and given none, is wholly right.
        f1 = np.nan_to_num(ratio(2.0 * hits, 2.0 * hits + wrong + missed), nan=1.0)
        found = {IMAGE_F1: np.where((self.truth == UNKNOWN).all(axis=1), np.nan, f1)}
        for column, place in with_places(self.columns):
            if column.exclusive:
                right = rights(self.values[:, place], self.truth[:, place])
                # No answer is wrong, where the table has one.
                found[accuracy_name(column)] = right * self.predicted[:, place].any(axis=1)
        return found

    def scores(self) -> dict[str, float]:
        """A column that is blank throughout has none."""
        found = self._weighted(np.ones((1, len(self.truth))))
        return {name: float(value[0]) for name, value in found.items() if not np.isnan(value[0])}

    def intervals(
        self, clusters: NDArray[np.int64], resamples: int
    ) -> dict[str, tuple[float, float]]:
        """95%, from the standard error of a cluster bootstrap.

        Its percentiles would be off centre: a resample loses rare tags, and repeats images.
        """
        affordable = max(_FEWEST_RESAMPLES, _MOST_RESAMPLED_CELLS // self.truth.size)
        weights = bootstrap_weights(clusters, min(resamples, affordable, _MOST_RESAMPLES))
        resampled = self._weighted(np.concatenate(list(weights)))
        per_image, found = self.per_image(), {}
        for name, score in self.scores().items():
            reach = Z * float(np.nanstd(np.append(resampled[name], score)))
            known = clusters[~np.isnan(per_image[name])] if name in per_image else clusters
            low, high = max(0.0, score - reach), min(1.0, score + reach)
            found[name] = widened(score, low, high, len(np.unique(known)))
        return found

    def _weighted(self, weights: Doubles) -> dict[str, Doubles]:
        hits, wrong, missed = (weights @ cells for cells in self.cells())
        right, whole, per_image = 2 * hits, 2 * hits + wrong + missed, self.per_image()
        return {
            MAP: mean_of_known(average_precisions(self.values, self.truth, weights)),
            MICRO_F1: ratio(right.sum(axis=1), whole.sum(axis=1)),
            MACRO_F1: mean_of_known(ratio(right, whole * (hits + missed > 0))),
            **{name: mean_of_known(each, weights) for name, each in per_image.items()},
            EXACT_MATCH: mean_of_known(np.floor(per_image[IMAGE_F1]), weights),
        }
