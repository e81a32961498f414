"""A catalogue's embeddings by item, and the few items that a photo may show."""

from dataclasses import dataclass

import numpy as np

from pipeline_alex.scoring.logistic import Features
from pipeline_alex.scoring.photos import Floats, Mask
from pipeline_alex.scoring.reranking import POOL, Pool, Reranker, best_columns, blocks
from pipeline_alex.scoring.retrieval import Integers

_ABOVE_ANY = 4  # added to a cosine


@dataclass(frozen=True)
class Shortlist:
    """All are `(queries, items)`, the item with the nearest photo first."""

    photos: Integers  # each item's nearest
    cosines: Floats  # to that photo
    means: Floats  # of the cosines to all its photos
    sizes: Floats  # how many they are
    pool: Pool  # the nearest photos, among which are those of the first items


class ItemPhotos:
    def __init__(self, unit: Floats, items: Integers) -> None:
        """`items` must be in order."""
        self.unit = unit
        _, self._starts, self.items = np.unique(items, return_index=True, return_inverse=True)

    def shortlist(
        self, queries: Floats, count: int, allowed: Mask | None = None, pooled: int = 0
    ) -> Shortlist:
        """`allowed` leaves photos out. The first `pooled` items are sure of a place in the pool."""
        allowed = np.ones(len(self.items), bool) if allowed is None else allowed
        sizes = np.add.reduceat(allowed, self._starts, dtype=np.float32)
        count, parts = min(count, int(np.count_nonzero(sizes))), []
        ends = np.append(self._starts[1:], len(self.items))
        for block in blocks(max(len(queries), 1), len(self.items)):
            similar = queries[block] @ self.unit.T
            sums = np.add.reduceat(similar * allowed, self._starts, axis=1)
            similar[:, ~allowed] = -np.inf
            items = best_columns(np.maximum.reduceat(similar, self._starts, axis=1), count)
            photos = self._starts[items]
            for place in np.ndindex(items.shape):
                photos[place] += similar[place[0], photos[place] : ends[items[place]]].argmax()
            favoured = similar.copy()
            np.put_along_axis(favoured, photos[:, :pooled], _ABOVE_ANY, 1)
            rows = best_columns(favoured, POOL)
            rows = np.take_along_axis(
                rows, best_columns(np.take_along_axis(similar, rows, 1), POOL), 1
            )
            cosines, near = (np.take_along_axis(similar, some, 1) for some in (photos, rows))
            means = np.take_along_axis(sums, items, 1) / sizes[items]
            parts.append((photos, cosines, means, sizes[items], rows, near))
        photos, cosines, means, counts, rows, near = map(np.concatenate, zip(*parts, strict=True))
        return Shortlist(photos, cosines, means, counts, Pool(rows, near))

    def around(self, queries: Floats) -> Floats:
        """The photos that are among any query's nearest."""
        return self.unit[np.unique(self.shortlist(queries, 1).pool.rows)]

    def features(self, found: Shortlist, count: int, reranker: Reranker) -> Features:
        """Of the first `count` items."""
        pool, items = found.pool, self.items[found.photos[:, :count]]
        odds = reranker.odds(pool, self.unit)
        own = items[:, :, None] == self.items[pool.rows][:, None, :]
        return {
            "reranked": np.where(own, odds[:, None, :], -np.inf).max(axis=2),
            "cosine": found.cosines[:, :count].astype(np.float64),
            "mean_cosine": found.means[:, :count].astype(np.float64),
        }
