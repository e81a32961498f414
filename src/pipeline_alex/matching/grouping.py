"""Grouping embeddings into items by average linkage, which keeps look-alikes from chaining.

No single cosine separates items, so what is averaged is the re-ranker's probabilities, or else
CSLS: a cosine less the two photos' hubness, their mean cosine to their nearest. CSLS needs no
re-ranker, and can join items with more photos than are re-ranked. `val` chooses between the two.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.special import expit

from pipeline_alex.matching.linkage import Merge, PenalisedCosines, average_linkage, symmetric_graph
from pipeline_alex.matching.reranking import RERANKED, Reranker
from pipeline_alex.metrics.arrays import Doubles, Floats, Integers
from pipeline_alex.metrics.knn_graph import knn_graph
from pipeline_alex.metrics.neighbours import Neighbours
from pipeline_alex.records import Record

# How much recall counts against precision, as the beta of an F score.
PREFERENCES = {"precision": 0.4, "balanced": 1.0, "recall": 2.5}
_CSLS_NEIGHBOURS = 30
_CSLS_WEIGHT = 0.75
_NEGLIGIBLE_PROBABILITY = 0.005
_MIN_PROBABILITY = 0.01
_MIN_CSLS = -2.0
_F_SCORE_NOISE = 0.02
_RERANKER_BONUS = 0.03  # in F1 on val, since its threshold carries over better to other photos


class Csls(Record):
    neighbours: int
    weight: float
    floor: float  # the least hubness: in a handful of photos, everything looks alone

    @classmethod
    def of(cls, graph: Neighbours, neighbours: int, weight: float) -> "Csls":
        nearest = graph.cosines[:, :neighbours]
        floor = float(np.quantile(nearest.mean(axis=1), 0.05)) if nearest.size else 0.0
        return cls(neighbours=neighbours, weight=weight, floor=floor)

    def merges(self, embeddings: Floats, graph: Neighbours, threshold: float) -> list[Merge]:
        nearest = graph.cosines[:, : self.neighbours].astype(np.float64)
        missing = self.neighbours - nearest.shape[1]
        hubness = (nearest.sum(axis=1) + self.floor * missing) / self.neighbours
        penalties = self.weight / 2 * hubness.clip(min=self.floor)
        # The mean over pairs cannot pass the threshold unless some pair does.
        is_strong = graph.cosines - penalties[:, None] - penalties[graph.rows] >= threshold
        links = symmetric_graph(graph, is_strong.astype(np.float64))
        return average_linkage(links, threshold, PenalisedCosines(embeddings, penalties))


class GroupingRule(Record):
    correction: Csls | None = None  # without one, the re-ranker's probabilities are averaged
    thresholds: dict[str, float]  # by preference


def pair_probabilities(
    embeddings: Floats, graph: Neighbours, reranker: Reranker
) -> sparse.csr_array:
    probabilities = expit(reranker.logits(graph, embeddings))
    return symmetric_graph(graph, probabilities, _NEGLIGIBLE_PROBABILITY)


def find_groups(
    embeddings: Floats,
    rule: GroupingRule,
    prefer: str = "balanced",
    reranker: Reranker | None = None,
) -> Integers:
    """A group number for each row, in order of first appearance."""
    roots = np.arange(len(embeddings))
    if len(embeddings) > 1:
        graph, threshold = knn_graph(embeddings, RERANKED), rule.thresholds[prefer]
        if rule.correction:
            merges = rule.correction.merges(embeddings, graph, threshold)
        else:
            assert reranker, "a rule without CSLS was chosen with a re-ranker"
            merges = average_linkage(pair_probabilities(embeddings, graph, reranker), threshold)
        for _, kept, absorbed in reversed(merges):
            roots[absorbed] = roots[kept]
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(root, len(numbers)) for root in roots.tolist()], np.int64)


def choose_rule(
    embeddings: Floats, labels: Integers, reranker: Reranker | None = None
) -> GroupingRule:
    """The similarity with the better pairwise F1, and its threshold for each preference."""
    graph = knn_graph(embeddings, RERANKED)
    csls = Csls.of(graph, _CSLS_NEIGHBOURS, _CSLS_WEIGHT)
    csls_f1, csls_thresholds = _best_thresholds(csls.merges(embeddings, graph, _MIN_CSLS), labels)
    if reranker:
        merges = average_linkage(pair_probabilities(embeddings, graph, reranker), _MIN_PROBABILITY)
        f1, thresholds = _best_thresholds(merges, labels)
        if f1 + _RERANKER_BONUS >= csls_f1:
            return GroupingRule(thresholds=thresholds)
    return GroupingRule(correction=csls, thresholds=csls_thresholds)


def pairwise_scores(groups: Integers, labels: Integers) -> dict[str, float]:
    right = _pairs(groups * (labels.max() + 1) + labels)
    predicted, true = _pairs(groups), _pairs(labels)
    return {
        "precision": right / max(predicted, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(predicted + true, 1),
    }


def _best_thresholds(merges: Iterable[Merge], labels: Integers) -> tuple[float, dict[str, float]]:
    """The best F1, and a threshold for each preference."""
    scores, right, predicted = _pair_counts(merges, labels)
    between_merges = (scores + np.append(scores[1:], scores[-1])) / 2
    best, thresholds = {}, {}
    for name, beta in PREFERENCES.items():
        f_scores = (1 + beta**2) * right / np.maximum(beta**2 * _pairs(labels) + predicted, 1)
        best[name] = float(f_scores.max())
        # The very best is partly luck, so the middle of those that come near it is taken.
        good = between_merges[f_scores >= best[name] - _F_SCORE_NOISE]
        thresholds[name] = float(good[0] + good[-1]) / 2
    return best["balanced"], thresholds


def _pair_counts(merges: Iterable[Merge], labels: Integers) -> Doubles:
    """After each merge: its score, the right pairs so far, and all pairs so far."""
    groups, sizes = [Counter([label]) for label in labels.tolist()], [1] * len(labels)
    points, right, predicted, true = [(1.0, 0, 0)], 0, 0, _pairs(labels)
    for score, a, b in merges:
        right += sum(groups[a][label] * count for label, count in groups[b].items())
        predicted += sizes[a] * sizes[b]
        groups[a].update(groups[b])
        sizes[a] += sizes[b]
        points.append((min(score, points[-1][0]), right, predicted))
        if predicted > 20 * true:  # precision is under 5% from here on
            break
    return np.array(points, np.float64).T


def _pairs(labels: Integers) -> int:
    counts = np.unique(labels, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())
