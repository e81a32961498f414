"""Sorting embeddings into items, by average linkage, which keeps look-alikes from chaining.

No single cosine separates items, so what is averaged is the re-ranker's probabilities. The other
way is cosines less each image's crowding, its mean cosine to its nearest. That needs no re-ranker,
and can join items with more photos than a pool holds. `val` chooses between them.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.records import Record
from pipeline_alex.scoring.linkage import Merge, average_linkage, pair_probabilities
from pipeline_alex.scoring.neighbours import neighbours_of
from pipeline_alex.scoring.reranking import Reranker
from pipeline_alex.scoring.retrieval import Integers

_LINKS = 30  # groups are compared only if one holds a neighbour of the other
_CORRECTIONS = ((10, 1.0), (10, 0.75), (30, 0.5), (30, 0.75), (4, 1.0), (10, 0.0))
_LEAST_PROBABILITY, _NEARLY = 0.01, 0.02
_HEAD_START = 0.03  # in F1, for the re-ranker: the best of the corrections is partly luck
# How much recall counts against precision, as the beta of an F score.
PREFERENCES = {"precision": 0.4, "balanced": 1.0, "recall": 2.5}


class Correction(Record):
    neighbours: int
    weight: float
    floor: float  # the least crowding: in a handful of photos, everything looks alone


class GroupingRule(Record):
    correction: Correction | None = None  # without one, the re-ranker is asked
    thresholds: dict[str, float]  # by preference


class Neighbourhood:
    def __init__(self, embeddings: Tensor) -> None:
        self.unit = normalize(embeddings.float()).numpy()
        self.pool = neighbours_of(self.unit)
        self.cosines, self.rows = self.pool.cosines[:, :_LINKS], self.pool.rows[:, :_LINKS]

    def reranked_merges(self, reranker: Reranker, lowest: float) -> list[Merge]:
        return average_linkage(pair_probabilities(self.pool, self.unit, reranker), lowest)

    def crowding(self, neighbours: int, floor: float) -> NDArray[np.float64]:
        nearest = self.cosines[:, :neighbours].astype(np.float64)
        filled = nearest.sum(axis=1) + floor * (neighbours - nearest.shape[1])
        return np.maximum(filled / neighbours, floor)

    def merges(self, correction: Correction, lowest: float) -> Iterator[Merge]:
        """Best first."""
        sums, sizes = self.unit.copy(), np.ones(len(self.unit))
        penalty = correction.weight / 2 * self.crowding(correction.neighbours, correction.floor)
        owner = np.arange(len(sums))
        members = [[row] for row in range(len(sums))]
        # The mean over pairs cannot pass `lowest` unless some pair does.
        strong = self.cosines - penalty[:, None] - penalty[self.rows] >= lowest
        links = [rows[keep] for rows, keep in zip(self.rows, strong, strict=True)]
        heap: list[tuple[float, int, int, float]] = []

        def offer(group: int) -> None:
            others = np.unique(owner[links[group]])
            links[group] = others = others[others != group]
            if len(others):
                scores = (sums[others] @ sums[group]) / (sizes[others] * sizes[group])
                scores -= penalty[others] / sizes[others] + penalty[group] / sizes[group]
                if (score := float(scores.max())) >= lowest:
                    best = int(others[scores.argmax()])
                    heapq.heappush(heap, (-score, group, best, sizes[group] + sizes[best]))

        for row in range(len(sums)):
            offer(row)
        while heap:
            cost, a, b, size = heapq.heappop(heap)
            if owner[a] != a:
                continue
            if owner[b] != b or sizes[a] + sizes[b] != size:  # one has grown since the offer
                offer(a)
                continue
            if sizes[a] < sizes[b]:
                a, b = b, a
            yield -cost, a, b
            for total in (sums, sizes, penalty):
                total[a] += total[b]
            owner[members[b]] = a
            members[a] += members[b]
            links[a], members[b] = np.concatenate([links[a], links[b]]), []
            offer(a)


def find_groups(
    embeddings: Tensor,
    rule: GroupingRule,
    prefer: str = "balanced",
    reranker: Reranker | None = None,
) -> Integers:
    """A group number for each row, in order of first appearance."""
    parent = np.arange(len(embeddings))
    if len(embeddings) > 1:
        near, lowest = Neighbourhood(embeddings), rule.thresholds[prefer]
        if rule.correction:
            merges = list(near.merges(rule.correction, lowest))
        else:
            assert reranker, "a rule without a correction was chosen with a re-ranker"
            merges = near.reranked_merges(reranker, lowest)
        for _, kept, absorbed in reversed(merges):
            parent[absorbed] = parent[kept]
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(root, len(numbers)) for root in parent.tolist()], np.int64)


def choose_rule(
    embeddings: Tensor, labels: Integers, reranker: Reranker | None = None
) -> GroupingRule:
    """The way with the best pairwise F1, and its threshold for each preference."""
    near, rules = Neighbourhood(embeddings), []
    if reranker:
        f1, rule = _best_rule(near.reranked_merges(reranker, _LEAST_PROBABILITY), labels, None)
        rules.append((f1 + _HEAD_START, rule))
    for neighbours, weight in _CORRECTIONS:
        crowding = near.cosines[:, :neighbours].mean(axis=1) if len(labels) > 1 else np.zeros(1)
        floor = float(np.quantile(crowding, 0.05))
        correction = Correction(neighbours=neighbours, weight=weight, floor=floor)
        rules.append(_best_rule(near.merges(correction, -2.0), labels, correction))
    return max(rules, key=lambda scored: scored[0])[1]


def _best_rule(
    merges: Iterable[Merge], labels: Integers, correction: Correction | None
) -> tuple[float, GroupingRule]:
    scores, right, made = _curve(merges, labels)
    curves = {
        name: (1 + beta**2) * right / np.maximum(beta**2 * _pairs(labels) + made, 1)
        for name, beta in PREFERENCES.items()
    }
    midway = (scores + np.append(scores[1:], scores[-1])) / 2
    # The very best is partly luck, so the middle of those that come near it is taken.
    good = {name: midway[curve >= curve.max() - _NEARLY] for name, curve in curves.items()}
    thresholds = {name: float(found[0] + found[-1]) / 2 for name, found in good.items()}
    return curves["balanced"].max(), GroupingRule(correction=correction, thresholds=thresholds)


def _curve(merges: Iterable[Merge], labels: Integers) -> NDArray[np.float64]:
    """After each merge: its score, the right pairs so far, and all pairs so far."""
    groups, sizes = [Counter([label]) for label in labels.tolist()], [1] * len(labels)
    points, right, made, true_pairs = [(1.0, 0, 0)], 0, 0, _pairs(labels)
    for score, a, b in merges:
        right += sum(groups[a][label] * count for label, count in groups[b].items())
        made += sizes[a] * sizes[b]
        groups[a].update(groups[b])
        sizes[a] += sizes[b]
        points.append((min(score, points[-1][0]), right, made))
        if made > 20 * true_pairs:  # precision is under 5% from here on
            break
    return np.array(points, np.float64).T


def _pairs(labels: Integers) -> int:
    counts = np.unique(labels, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def pairwise_scores(groups: Integers, labels: Integers) -> dict[str, float]:
    right, made, true = _pairs(groups * (labels.max() + 1) + labels), _pairs(groups), _pairs(labels)
    return {
        "precision": right / max(made, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(made + true, 1),
    }
