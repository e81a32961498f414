"""Misfiled photos, and items that are one product under two names.

Items are dealt into folds, and each is examined in an embedding that was fitted without its fold.
Synthetic noise gives examples of each issue: a photo under a random item, and an item cut in two.
A logistic regression then tells those from the real cases (`tasks/label_noise.py`).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.linear.within_class import class_means
from pipeline_alex.metrics.arrays import Doubles, Floats, Integers, l2_normalised, row_blocks
from pipeline_alex.metrics.logit import Features
from pipeline_alex.metrics.neighbours import nearest, top_k
from pipeline_alex.tasks.label_noise import (
    expected_precisions,
    issue_probabilities,
    log_likelihood_ratios,
)
from pipeline_alex.tasks.match.semi_supervised import pca_whitening, within_item_whitening

_FOLDS = 4
MIN_ITEMS = _FOLDS
_NEAREST_ITEMS = 10


@dataclass(frozen=True)
class LabelIssues:
    """For photos or items, likeliest first: that each is filed wrongly, and where it belongs."""

    subjects: Integers
    probabilities: Doubles
    other_items: Integers

    def over(self, least: float) -> Iterator[tuple[int, float, int]]:
        parts = self.subjects, self.probabilities, self.other_items
        return zip(*(part[self.probabilities >= least].tolist() for part in parts), strict=True)


@dataclass
class _Examples:
    """Real cases and synthetic issues, gathered fold by fold."""

    real: list[Features] = field(default_factory=list)
    synthetic: list[Features] = field(default_factory=list)
    subjects: list[Integers] = field(default_factory=list)
    other_items: list[Integers] = field(default_factory=list)

    def issues(self, probabilities: Callable[[Doubles, Doubles], Doubles]) -> LabelIssues:
        if not self.real:
            return LabelIssues(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))
        real, synthetic = log_likelihood_ratios(_joined(self.real), _joined(self.synthetic))
        order = np.argsort(-real, kind="stable")
        return LabelIssues(
            np.concatenate(self.subjects)[order],
            probabilities(real[order], synthetic),
            np.concatenate(self.other_items)[order],
        )


def find_label_issues(
    features: Tensor, items: Integers
) -> tuple[LabelIssues, LabelIssues, Integers]:
    """Of photos and of items, and each item's nearest. `items` counts from 0, with no gaps."""
    whitened, labels = features @ pca_whitening(features), torch.from_numpy(items)
    random, sizes = np.random.default_rng(0), np.bincount(items)
    folds = (random.permutation(len(sizes)) % _FOLDS)[items]
    misfiled, split = _Examples(), _Examples()
    look_alikes = np.empty((len(sizes), min(_NEAREST_ITEMS, len(sizes) - 1)), np.int64)
    for number in range(_FOLDS):
        is_held_out = folds == number
        whitening = within_item_whitening(whitened[~is_held_out], labels[~is_held_out])
        embeddings = l2_normalised(whitened @ whitening)
        fold = _Fold(embeddings, items, _means(embeddings, items, len(sizes)), sizes, random)
        fold.add_photos(misfiled, np.flatnonzero(is_held_out & (sizes[items] > 1)))
        look_alikes[np.unique(items[is_held_out])] = fold.add_items(
            split, np.flatnonzero(is_held_out)
        )
    return (
        misfiled.issues(lambda real, _: issue_probabilities(real)),
        split.issues(expected_precisions),
        look_alikes,
    )


@dataclass(frozen=True)
class _Fold:
    embeddings: Floats
    items: Integers
    means: Floats  # of each item, so that a dot product with one is a mean cosine
    sizes: Integers
    random: np.random.Generator

    def add_photos(self, examples: _Examples, rows: Integers) -> None:
        """Each photo in its own item, and as if it had been filed under a random other one."""
        for block in row_blocks(len(rows), len(self.means)):
            cosines, own = self.embeddings[rows[block]] @ self.means.T, self.items[rows[block]]
            each, other_photos = np.arange(len(own)), self.sizes[own] - 1
            cosines[each, own] = (cosines[each, own] * self.sizes[own] - 1) / other_photos
            features, rivals = _photo_features(cosines, own, other_photos)
            examples.real.append(features)
            examples.subjects.append(rows[block])
            examples.other_items.append(rivals)
            wrong = (own + self.random.integers(1, len(self.means), len(own))) % len(self.means)
            examples.synthetic.append(_photo_features(cosines, wrong, self.sizes[wrong])[0])

    def add_items(self, examples: _Examples, rows: Integers) -> Integers:
        """Each item with its nearest, and as if it were cut in two. Returns its nearest items."""
        items, members = np.unique(self.items[rows], return_inverse=True)
        means, sizes, everyone = self.means[items], self.sizes[items], np.arange(len(self.means))
        k = min(_NEAREST_ITEMS, len(everyone) - 1)
        neighbours = nearest(means, self.means, k, exclude=(items, everyone))
        cosines = neighbours.cosines.astype(np.float64)
        best, hubness = cosines[:, 0], cosines[:, 1:].mean(axis=1)
        within = _mean_cosine_within(means, sizes)[sizes > 1]
        usual = float(within.mean()) if len(within) else 0.0
        cohesion = _cohesion(means, sizes, usual)
        examples.real.append({"cosine": best, "hubness": hubness, "cohesion": cohesion})
        examples.subjects.append(items)
        examples.other_items.append(neighbours.rows[:, 0])

        halves = 2 * members + self.random.integers(2, size=len(members))
        half_means = _means(self.embeddings[rows], halves, 2 * len(items))
        half_sizes = np.bincount(halves, minlength=2 * len(items))
        across = np.vecdot(half_means[::2], half_means[1::2])
        # A half that is not the other's nearest item would never be offered as a merge.
        is_offered = (half_sizes[::2] > 0) & (half_sizes[1::2] > 0) & (across > best)
        cohesion = _cohesion(half_means[::2], half_sizes[::2], usual)
        features = {"cosine": across, "hubness": hubness, "cohesion": cohesion}
        examples.synthetic.append({name: values[is_offered] for name, values in features.items()})
        return neighbours.rows


def _photo_features(
    cosines: Floats, items: Integers, other_photos: Integers
) -> tuple[Features, Integers]:
    """Of photos that are filed under these items, and the nearest other item of each."""
    each, (first, second) = np.arange(len(items)), top_k(cosines, 2).T
    rivals, own = np.where(first == items, second, first), cosines[each, items]
    features = {
        "cosine": own,
        "rival_cosine": cosines[each, rivals],
        "log_rank": np.log1p((cosines > own[:, None]).sum(axis=1)),
        "log_other_photos": np.log(other_photos),
        "is_pair": other_photos == 1,  # of two photos, either may be the stray
    }
    return {name: values.astype(np.float64) for name, values in features.items()}, rivals


def _means(embeddings: Floats, groups: Integers, count: int) -> Floats:
    return class_means(torch.from_numpy(embeddings), torch.from_numpy(groups), count).numpy()


def _mean_cosine_within(means: Floats, sizes: Integers) -> Doubles:
    return (np.vecdot(means, means) * sizes - 1) / (sizes - 1).clip(min=1)


def _cohesion(means: Floats, sizes: Integers, usual: float) -> Doubles:
    """The mean cosine within each item, shrunk towards the usual one where its photos are few.

    Two halves of a product lie as close as the photos of either do. Look-alikes lie farther.
    """
    own_weight, prior_weight = (sizes - 1).clip(0, 3), 0.5
    total = _mean_cosine_within(means, sizes) * own_weight + usual * prior_weight
    return total / (own_weight + prior_weight)


def _joined(parts: list[Features]) -> Features:
    return {name: np.concatenate([part[name] for part in parts], dtype=float) for name in parts[0]}
