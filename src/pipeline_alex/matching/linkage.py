"""Agglomerative clustering by average linkage, on a sparse graph of similarities.

scipy's and scikit-learn's need all pairs, or do not count a missing link as 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pipeline_alex.metrics.arrays import Doubles, Floats, Integers, row_blocks
from pipeline_alex.metrics.neighbours import Neighbours

_TIE_BREAK = 1e-6
Merge = tuple[float, int, int]  # score, group kept, group absorbed; each named by one of its rows


@dataclass(frozen=True)
class PenalisedCosines:
    """A similarity that every pair has: their cosine, less a penalty for each of the two."""

    embeddings: Floats
    penalties: Doubles

    def summed(self, membership: sparse.csr_array) -> "PenalisedCosines":
        return PenalisedCosines(membership.T @ self.embeddings, membership.T @ self.penalties)

    def means(self, a: Integers, b: Integers, sizes: Doubles) -> Doubles:
        """Over all pairs between groups, whose sums this holds."""
        products = np.empty(len(a))
        for block in row_blocks(len(a), self.embeddings.shape[1]):
            products[block] = np.vecdot(self.embeddings[a[block]], self.embeddings[b[block]])
        penalties = self.penalties / sizes
        return products / (sizes[a] * sizes[b]) - penalties[a] - penalties[b]


def symmetric_graph(
    neighbours: Neighbours, values: Doubles, least: float = 0.0
) -> sparse.csr_array:
    """A link is the mean of its two directions. One under `least` counts as 0."""
    rows, places = np.nonzero(values > least)
    cells = values[rows, places], (rows, neighbours.rows[rows, places])
    directed = sparse.csr_array(cells, shape=(len(values), len(values)))
    return (directed + directed.T) / 2


def average_linkage(
    links: sparse.csr_array, threshold: float, dense: PenalisedCosines | None = None
) -> list[Merge]:
    """The merges with a mean similarity of `threshold` or more, best first.

    With `dense`, that gives the similarities, and `links` says only which groups are compared.
    """
    return sorted(_merges(links, threshold, dense), key=lambda merge: -merge[0])


def _merges(
    sums: sparse.csr_array, threshold: float, dense: PenalisedCosines | None
) -> Iterator[Merge]:
    """Reciprocal nearest neighbours stay so whatever else merges, so each round joins them all."""
    names, sizes = np.arange(sums.shape[0]), np.ones(sums.shape[0])
    last_scores, random = np.full(len(names), np.inf), np.random.default_rng(0)
    while len(names):
        links = sparse.triu(sums, 1, "coo")
        a, b = links.row, links.col
        means = dense.means(a, b, sizes) if dense else links.data / (sizes[a] * sizes[b])
        is_strong = means >= threshold
        a, b, means = a[is_strong], b[is_strong], means[is_strong]

        # Among equals, such as copies of one photo, all would else choose the same partner.
        noise = random.random(len(names))
        ranks = (means + _TIE_BREAK * ((noise[a] + noise[b]) % 1)).argsort().argsort()
        best_rank = np.full(len(names), -1)
        np.maximum.at(best_rank, a, ranks)
        np.maximum.at(best_rank, b, ranks)
        is_mutual = (best_rank[a] == ranks) & (best_rank[b] == ranks)
        a, b = a[is_mutual], b[is_mutual]

        # A merge scores no more than those within it, so that sorting keeps their order.
        last_scores[a] = np.minimum(means[is_mutual], np.minimum(last_scores[a], last_scores[b]))
        yield from zip(last_scores[a].tolist(), names[a].tolist(), names[b].tolist(), strict=True)

        # A group with no strong link will never have one, and leaves.
        linked, owner = np.flatnonzero(best_rank >= 0), np.arange(len(names))
        owner[b] = a
        kept, numbers = np.unique(owner[linked], return_inverse=True)
        cells = np.ones(len(linked), np.float32), (linked, numbers)
        membership = sparse.csr_array(cells, (len(names), len(kept)))
        sums, sizes = membership.T @ sums @ membership, sizes @ membership
        dense = dense and dense.summed(membership)
        names, last_scores = names[kept], last_scores[kept]
