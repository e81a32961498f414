"""Average linkage on the probabilities that pairs show one item. Most pairs have none."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.special import expit

from pipeline_alex.scoring.photos import Floats
from pipeline_alex.scoring.reranking import Pool, Reranker

_NEGLIGIBLE = 0.005
_TIE_BREAK = 1e-6
Merge = tuple[float, int, int]  # score, group kept, group absorbed; each named by one of its rows


def pair_probabilities(pool: Pool, unit: Floats, reranker: Reranker) -> sparse.csr_array:
    """The mean of what each of two photos says of the other."""
    chances = expit(reranker.odds(pool, unit))
    rows, places = np.nonzero(chances > _NEGLIGIBLE)
    said = chances[rows, places], (rows, pool.rows[rows, places])
    directed = sparse.csr_array(said, shape=(len(unit), len(unit)))
    return (directed + directed.T) / 2


def average_linkage(pairs: sparse.csr_array, lowest: float) -> list[Merge]:
    """The merges with a mean of `lowest` or more, best first."""
    return sorted(_merges(pairs, lowest), key=lambda merge: -merge[0])


def _merges(sums: sparse.csr_array, lowest: float) -> Iterator[Merge]:
    """Two groups that are each other's best stay so whatever else merges, so many go at once."""
    names, sizes = np.arange(sums.shape[0]), np.ones(sums.shape[0])
    ceilings, random = np.full(len(names), np.inf), np.random.default_rng(0)
    while len(names):
        links = sums.tocoo()
        means = links.data / (sizes[links.row] * sizes[links.col])
        strong = (means >= lowest) & (links.row != links.col)
        rows, columns, means = links.row[strong], links.col[strong], means[strong]
        # Among equals, such as copies of one photo, all would else choose the same partner.
        luck = random.random(len(names))
        order = np.lexsort((means + _TIE_BREAK * ((luck[rows] + luck[columns]) % 1), rows))
        best = order[np.diff(rows[order], append=-1) != 0]
        partner = np.full(len(names), -1)
        partner[rows[best]] = columns[best]
        best = best[(partner[columns[best]] == rows[best]) & (rows[best] < columns[best])]
        a, b = rows[best], columns[best]
        ceilings[a] = np.minimum(means[best], np.minimum(ceilings[a], ceilings[b]))  # in order
        yield from zip(ceilings[a].tolist(), names[a].tolist(), names[b].tolist(), strict=True)
        # A group with no strong link will never have one, and leaves.
        linked, owner = np.flatnonzero(partner >= 0), np.arange(len(names))
        owner[b] = a
        kept, numbers = np.unique(owner[linked], return_inverse=True)
        into = sparse.csr_array((np.ones(len(linked)), (linked, numbers)), (len(names), len(kept)))
        sums, sizes = into.T @ sums @ into, sizes @ into
        names, ceilings = names[kept], ceilings[kept]
