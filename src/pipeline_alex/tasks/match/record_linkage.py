"""Items that the table lists twice, by Fellegi-Sunter record linkage on top of their looks.

A pair of items is compared by name and by the other columns. Each comparison falls into a level,
whose likelihood ratio is how often one product's two listings reach it (m), over how often
look-alikes do (u). u comes from the catalogue, so names that many products share count for little.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, logit

from pipeline_alex.metrics.arrays import Doubles, Integers, row_blocks
from pipeline_alex.metrics.neighbours import top_k
from pipeline_alex.tasks.label_noise import ASSUMED_NOISE_RATE
from pipeline_alex.tasks.match.label_issues import LabelIssues
from pipeline_alex.tasks.proposing import LabelledFeatures

# The least similarity of each level but the lowest, and m for all the levels from the lowest up.
# m is assumed, since a catalogue has too few such pairs to estimate it from.
_NAME_LEVELS, _NAME_M = (0.45, 0.7, 0.95), (0.12, 0.08, 0.25, 0.55)
_COLUMN_LEVELS, _COLUMN_M = (0.4, 0.7, 0.95), (0.1, 0.15, 0.3, 0.45)
_NAMESAKES = 3  # for each item, the nearest names that are tried whatever the photos show
_EM_ITERATIONS = 20
_BLANK = -1


def link_items(
    by_looks: LabelIssues, look_alikes: Integers, labelled: LabelledFeatures, items: Integers
) -> LabelIssues:
    """Pairs of items, by all the evidence. Looks alone never question a test item.

    `look_alikes` are each item's nearest, in order. `items` has each labelled image's item.
    """
    count, nearest = look_alikes.shape
    names = _Names(_commonest(labelled.table.names, items))
    others = np.hstack([look_alikes, names.nearest(min(_NAMESAKES, count - 1))])
    first, second = np.arange(count).repeat(others.shape[1]), others.ravel()
    ranks = np.tile(np.arange(1, others.shape[1] + 1), count)
    is_new = np.zeros(len(first), bool)
    is_new[np.unique(first * count + second, return_index=True)[1]] = True
    first, second, ranks = first[is_new], second[is_new], ranks[is_new]

    # Half of all twins are each other's nearest item, a sixth the second nearest, and so on.
    is_alike = ranks <= nearest
    beyond = 1 / (nearest + 1) / max(1, count - 1 - nearest)
    priors = ASSUMED_NOISE_RATE * np.where(is_alike, 1 / (ranks * (ranks + 1)), beyond)
    nearest_pairs = np.flatnonzero(ranks == 1)[by_looks.subjects]
    priors[nearest_pairs] = np.maximum(priors[nearest_pairs], by_looks.probabilities)

    columns = [_commonest(cells, items) for cells in labelled.table.others]
    comparisons = [
        (names.similarities(first, second), _NAME_LEVELS, _NAME_M),
        (_agreements(columns, first, second), _COLUMN_LEVELS, _COLUMN_M),
    ]
    probabilities, ratios = priors, np.zeros(len(priors))
    for _ in range(_EM_ITERATIONS):
        different = is_alike * (1 - probabilities)
        ratios = np.sum([_log_ratios(*comparison, different) for comparison in comparisons], axis=0)
        probabilities = expit(logit(priors) + ratios)
    order = np.argsort(-probabilities, kind="stable")
    is_test = np.bincount(items, labelled.is_test) > 0
    order = order[((ratios > 0) | ~(is_test[first] | is_test[second]))[order]]
    return LabelIssues(first[order], probabilities[order], second[order])


def _log_ratios(
    similarities: Doubles, bounds: Sequence[float], m: Sequence[float], weights: Doubles
) -> Doubles:
    """`weights` count the pairs towards u. A pair that cannot be compared is NaN, and gets 0."""
    is_known = ~np.isnan(similarities)
    levels = np.digitize(similarities, bounds)
    # One pair that falls as m does is added, so that a few pairs prove little.
    u = np.bincount(levels, weights * is_known, len(m)) + m
    return np.where(is_known, np.log(m / (u / u.sum()))[levels], 0)


class _Names:
    """Names as sets of character trigrams, in which rare ones weigh most (IDF)."""

    def __init__(self, names: list[str]) -> None:
        numbers: dict[str, int] = {}
        each = [[numbers.setdefault(t, len(numbers)) for t in _trigrams(name)] for name in names]
        indices = np.array([number for own in each for number in own], np.int64)
        starts, shape = np.cumsum([0, *map(len, each)]), (len(names), len(numbers))
        idf = np.log((len(names) + 1) / np.bincount(indices))
        self._has = csr_array((np.ones(len(indices)), indices, starts), shape)
        self._weights = csr_array((idf[indices], indices, starts), shape)
        self._totals = self._weights.sum(axis=1)

    def similarities(self, first: Integers, second: Integers) -> Doubles:
        """The share of the shorter name that the other has too, so an added word costs nothing."""
        shared = (self._weights[first] * self._has[second]).sum(axis=1)
        shorter = np.minimum(self._totals[first], self._totals[second])
        return np.divide(shared, shorter, out=np.full(len(first), np.nan), where=shorter > 0)

    def nearest(self, k: int) -> Integers:
        count, found = len(self._totals), []
        for block in row_blocks(count, count):
            shared = (self._weights[block] @ self._has.T).toarray()
            cosines = shared / np.sqrt(np.outer(self._totals[block], self._totals) + 1e-12)
            cosines[np.arange(len(cosines)), np.arange(count)[block]] = -1
            found.append(top_k(cosines.astype(np.float32), k))
        return np.concatenate(found)


def _trigrams(name: str) -> list[str]:
    """Of each word, whatever its case, its accents and the punctuation around it."""
    letters = unicodedata.normalize("NFD", name.casefold())
    words = re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))
    return sorted({f" {word} "[start : start + 3] for word in words for start in range(len(word))})


def _agreements(columns: list[list[str]], first: Integers, second: Integers) -> Doubles:
    """The share of the columns that both fill in which they agree. A varied column weighs most.

    It is one comparison, since columns such as a category and its parent are far from independent.
    """
    agreeing, compared = np.zeros((2, len(first)))
    for cells in columns:
        values = np.where(np.array(cells) == "", _BLANK, np.unique(cells, return_inverse=True)[1])
        counts = np.bincount(values[values != _BLANK])
        if not (
            same := (counts * (counts - 1)).sum()
        ):  # an identifier, which a new listing changes
            continue
        weight = np.log(counts.sum() * (counts.sum() - 1) / same)
        is_compared = (values[first] != _BLANK) & (values[second] != _BLANK)
        compared += weight * is_compared
        agreeing += weight * (is_compared & (values[first] == values[second]))
    return np.divide(agreeing, compared, out=np.full(len(first), np.nan), where=compared > 0)


def _commonest(cells: list[str], items: Integers) -> list[str]:
    """The cell that most of each item's photos have, of those that have one."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for cell, item in zip(cells, items.tolist(), strict=True):
        counts[item][cell] += bool(cell)
    return [counts[item].most_common(1)[0][0] for item in range(len(counts))]
