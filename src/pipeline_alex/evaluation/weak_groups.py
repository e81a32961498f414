"""Groups of test photos on which the model does worse than luck explains (slice discovery)."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from scipy.special import rel_entr

from pipeline_alex.metrics.arrays import Doubles, Floats, Integers, Mask, l2_normalised
from pipeline_alex.tasks.parts import Cases

_FALSE_ALARMS = 0.05  # the most that reports on pure noise may name a group
_MOST_GROUPS, _FEWEST_PHOTOS = 3, 5
_FEWEST_PRODUCTS = 3  # that fail in a group: fewer say nothing about a kind of photo
_SMALLEST_GAP = 0.05  # a large test set can prove a gap that is too small to matter
_CLUSTER_COUNTS, _MOST_CLUSTERED = (4, 8, 16, 32), 2000

Candidate = tuple[str, Integers]  # its description, and its cases


@dataclass(frozen=True)
class WeakGroup:
    description: str
    rows: Integers  # of its photos, in the split
    score: float
    others: int  # the photos that are in neither this group nor an earlier one
    others_score: float


def named_groups(
    paths: Sequence[str], labels: Sequence[Iterable[str]], columns: Mapping[str, Sequence[str]]
) -> list[Candidate]:
    """By label, by cell, and by word of the file name. Each argument has a value for each case."""
    groups = [(f"Photos labelled “{name}”", cases) for name, cases in _sharing(labels)]
    for column, cells in columns.items():
        for value, cases in _sharing(cell.split("|") for cell in cells):
            words = f"whose {column} is “{value}”" if value else f"with no {column}"
            groups.append((f"Photos {words}", cases))
    for word, cases in _sharing(map(_words, paths)):
        groups.append((f"Photos with “{word}” in their file name", cases))
        if 2 * len(cases) > len(paths):  # as where most are named `front`, and the rest variously
            others = np.setdiff1d(np.arange(len(paths)), cases)
            groups.append((f"Photos without “{word}” in their file name", others))
    return groups


def _words(path: str) -> list[str]:
    """`coat_alt2.jpg` has coat, alt and alt2."""
    stem = PurePosixPath(path).stem.lower()
    return re.findall(r"[^\W\d_]{3,}", stem) + re.findall(r"[^\W_]+", stem)


def _sharing(values: Iterable[Iterable[str]]) -> Iterator[tuple[str, Integers]]:
    cases = defaultdict(list)
    for case, own in enumerate(values):
        for value in dict.fromkeys(own):
            cases[value].append(case)
    return ((value, np.array(own)) for value, own in cases.items() if len(own) >= _FEWEST_PHOTOS)


def look_alike_groups(outputs: Floats) -> list[Candidate]:
    """k-means clusters of the model's outputs, from coarse to fine."""
    vectors, groups = l2_normalised(outputs), []
    sample = vectors[:: 1 + len(vectors) // _MOST_CLUSTERED]
    for count in _CLUSTER_COUNTS:
        if len(sample) >= 2 * _FEWEST_PHOTOS * count:
            start = sample[np.random.default_rng(0).choice(len(sample), count, replace=False)]
            with warnings.catch_warnings(action="ignore"):  # of an empty cluster
                nearest = vq(vectors, kmeans2(sample, start, minit="matrix")[0])[0]
            groups += [np.flatnonzero(nearest == number) for number in range(count)]
    return [("A group of photos that the model finds alike", cases) for cases in groups]


def weak_groups(cases: Cases, *tiers: list[Candidate]) -> list[WeakGroup]:
    """The surest first, and from a later tier only once the earlier have none left.

    Each group's photos are then set aside, so that one weakness is not named twice.
    """
    # Bonferroni's correction, for all the groups that are tried.
    threshold = np.log(max(1, sum(map(len, tiers))) / _FALSE_ALARMS)
    is_left, found = np.ones(len(cases.rows), bool), list[WeakGroup]()
    for candidates in filter(None, tiers):
        while len(found) < _MOST_GROUPS:
            test = _GroupTest(cases, is_left)
            evidence = [test.evidence(members[is_left[members]]) for _, members in candidates]
            if max(evidence) <= threshold:
                break
            description, members = candidates[int(np.argmax(evidence))]
            members = members[is_left[members]]
            is_left[members] = False
            score, others = float(cases.values[members].mean()), cases.values[is_left]
            rows = cases.rows[members]
            found.append(WeakGroup(description, rows, score, len(others), float(others.mean())))
    return found


class _GroupTest:
    """A likelihood-ratio test of a group against the other photos.

    One product's photos fail together, so the ratio is divided by the design effect (Rao-Scott).
    """

    def __init__(self, cases: Cases, is_left: Mask) -> None:
        self.values, self.count = cases.values, int(is_left.sum())
        self.products = np.unique(cases.clusters, return_inverse=True)[1]
        values, products = self.values[is_left], self.products[is_left]
        self.mean, self.variance = values.mean(), values.var()
        self.sizes = np.bincount(products)
        # The covariance of two photos of one product.
        sums = np.bincount(products, values - self.mean)
        pairs = max(1, self.sizes @ self.sizes - self.count)
        self.covariance = max(0.0, (sums @ sums - self.count * self.variance) / pairs)

    def evidence(self, members: Integers) -> float:
        """Minus the logarithm of a bound on the p-value (Chernoff's), or 0 if it is no worse."""
        size, others, values = len(members), self.count - len(members), self.values[members]
        if min(size, others) < _FEWEST_PHOTOS:
            return 0.0
        scores = np.array([values.mean(), (self.mean * self.count - values.sum()) / others])
        failing = np.unique(self.products[members[values < 1]])
        if scores[1] - scores[0] < _SMALLEST_GAP or len(failing) < _FEWEST_PRODUCTS:
            return 0.0
        ratio = np.array([size, others]) @ _divergence(scores.clip(0, 1), self.mean)
        share = size / self.count
        excess = np.bincount(self.products[members], minlength=len(self.sizes)) - share * self.sizes
        clustering = max(0.0, excess @ excess / (share * others) - 1)
        variance = self.variance + self.covariance * clustering
        return float(ratio * self.mean * (1 - self.mean) / variance)


def _divergence(scores: Doubles, mean: float) -> Doubles:
    return np.asarray(rel_entr(scores, mean) + rel_entr(1 - scores, 1 - mean))
