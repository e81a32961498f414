"""A catalogue's embeddings by item, and what speaks for the few items that a photo may show."""

from dataclasses import dataclass

import numpy as np

from pipeline_alex.scoring.logistic import Features
from pipeline_alex.scoring.photos import Floats
from pipeline_alex.scoring.reranking import (
    POOL,
    Pool,
    Reranker,
    best_columns,
    blocks,
    pair_features,
    partial_correlations,
)
from pipeline_alex.scoring.retrieval import Integers

WEIGHED = 10  # items for each photo
_ABOVE_ANY = 4  # cosine
_MANY = 10  # photos of an item, beyond which their number says no more
_NOISE, _SMALLEST = 0.2, 3


@dataclass(frozen=True)
class Shortlist:
    """For each query, items in the order of their nearest photos."""

    photos: Integers  # (queries, items): each item's nearest
    cosines: Floats  # to that photo
    pool: Pool  # which holds that photo, for the items that are weighed


class ItemPhotos:
    def __init__(self, unit: Floats, items: Integers) -> None:
        """`items` must be in order."""
        self.unit = unit
        _, self._starts, self.items, self._sizes = np.unique(
            items, return_index=True, return_inverse=True, return_counts=True
        )
        self._sums = np.add.reduceat(unit, self._starts)

    def __len__(self) -> int:
        return len(self._sizes)

    def blocks(self, queries: Floats) -> list[Floats]:
        """As many at a time as `shortlist` and `features` take in bounded memory."""
        each = max(len(self.unit), POOL * self.unit.shape[1])
        return [queries[block] for block in blocks(len(queries), each)]

    def shortlist(self, queries: Floats, count: int = WEIGHED) -> Shortlist:
        similar = queries @ self.unit.T
        items = best_columns(np.maximum.reduceat(similar, self._starts, axis=1), count)
        photos, sizes = self._starts[items], self._sizes[items]
        for place in zip(*np.nonzero(sizes > 1), strict=True):
            photos[place] += similar[place[0], photos[place] :][: sizes[place]].argmax()
        cosines, favoured = np.take_along_axis(similar, photos, 1), similar.copy()
        np.put_along_axis(favoured, photos[:, :WEIGHED], _ABOVE_ANY, 1)
        rows = best_columns(favoured, POOL)
        return Shortlist(photos, cosines, Pool(rows, np.take_along_axis(similar, rows, 1)))

    def around(self, queries: Floats) -> Floats:
        """The photos that are among any query's nearest."""
        pools = [self.shortlist(block, 1).pool.rows for block in self.blocks(queries)]
        return self.unit[np.unique(np.concatenate(pools))]

    def features(
        self, queries: Floats, found: Shortlist, reranker: Reranker, fitted: int
    ) -> Features:
        """`fitted` is the number of items that the features' weights are fitted on."""
        photos, pool = found.photos[:, :WEIGHED], found.pool
        items, pairs = self.items[photos], pair_features(pool, self.unit, reranker.floor)
        own = items[:, :, None] == self.items[pool.rows][:, None, :]
        reranked = np.where(own, reranker.pairs.odds(pairs)[:, None, :], -np.inf).max(axis=2)
        places = (photos[:, :, None] == pool.rows[:, None, :]).argmax(axis=2)
        lengths = np.linalg.norm(sums := self._sums[items], axis=2).clip(min=1e-6)
        together = np.concatenate([queries[:, None], sums / lengths[..., None]], axis=1)
        cosines = together @ together.transpose(0, 2, 1)
        features = {
            "reranked": reranked,
            "best_reranked": reranked.max(axis=1, keepdims=True),
            "overlap": np.take_along_axis(pairs["overlap"], places, 1),
            "centre_cosine": cosines[:, 0, 1:],
            "centre_margin": partial_correlations(cosines, _NOISE)[:, 1:],  # over its rivals
            "tightness": lengths / self._sizes[items],
            "log_photos": np.log(self._sizes[items].clip(max=_MANY)),
            # It levels off both ways. A logarithm made large catalogues too sure of themselves.
            "smallness": min(fitted / len(self), _SMALLEST),
        }
        return {name: np.zeros(items.shape) + values for name, values in features.items()}
