"""A catalogue's embeddings by item, and the features of the few items that a query may show."""

from dataclasses import dataclass

import numpy as np

from pipeline_alex.matching.reranking import RERANKED, Reranker, pair_features, partial_correlations
from pipeline_alex.metrics.arrays import Floats, Integers, row_blocks
from pipeline_alex.metrics.logit import Features
from pipeline_alex.metrics.neighbours import Neighbours, top_k

SCORED_ITEMS = 10  # that get a probability, for each query
# Stored weights are for features made with these. To change one, give its feature a new name.
_MAX_COUNTED_PHOTOS = 10
_PARTIAL_CORRELATION_RIDGE = 0.2
_MAX_SMALLNESS = 3


@dataclass(frozen=True)
class Shortlist:
    """For each query, items in the order of their nearest photos."""

    photos: Integers  # (queries, items): each item's nearest
    cosines: Floats  # to that photo
    neighbours: Neighbours  # the photos to re-rank, among them the nearest of each scored item


class ItemIndex:
    def __init__(self, embeddings: Floats, items: Integers) -> None:
        """`items` must be sorted."""
        self.embeddings = embeddings
        _, self._starts, self.items, self._sizes = np.unique(
            items, return_index=True, return_inverse=True, return_counts=True
        )
        self._sums = np.add.reduceat(embeddings, self._starts)

    def __len__(self) -> int:
        return len(self._sizes)

    def blocks(self, queries: Floats) -> list[Floats]:
        """As many at a time as `shortlist` and `features` take in bounded memory."""
        photos, dimensions = self.embeddings.shape
        values_per_query = max(photos, RERANKED * dimensions)
        return [queries[block] for block in row_blocks(len(queries), values_per_query)]

    def shortlist(self, queries: Floats, count: int = SCORED_ITEMS) -> Shortlist:
        cosines = queries @ self.embeddings.T
        items = top_k(np.maximum.reduceat(cosines, self._starts, axis=1), count)
        photos, sizes = self._starts[items], self._sizes[items]
        for query, rank in zip(*np.nonzero(sizes > 1), strict=True):
            start = photos[query, rank]
            photos[query, rank] += cosines[query, start : start + sizes[query, rank]].argmax()
        priorities = cosines.copy()
        np.put_along_axis(priorities, photos[:, :SCORED_ITEMS], np.inf, 1)
        rows = top_k(priorities, RERANKED)
        neighbours = Neighbours(rows, np.take_along_axis(cosines, rows, 1))
        return Shortlist(photos, np.take_along_axis(cosines, photos, 1), neighbours)

    def photos_near(self, queries: Floats) -> Floats:
        """The embeddings that are among any query's nearest."""
        rows = [self.shortlist(block, 1).neighbours.rows for block in self.blocks(queries)]
        return self.embeddings[np.unique(np.concatenate(rows))]

    def features(
        self, queries: Floats, shortlist: Shortlist, reranker: Reranker, fitted_items: int
    ) -> Features:
        """Of each query with each of its scored items."""
        photos, neighbours = shortlist.photos[:, :SCORED_ITEMS], shortlist.neighbours
        items = self.items[photos]
        pairs = pair_features(neighbours, self.embeddings, reranker.floor)
        is_of_item = items[:, :, None] == self.items[neighbours.rows][:, None, :]
        pair_logits = reranker.pairs.logits(pairs)[:, None, :]
        reranked = np.where(is_of_item, pair_logits, -np.inf).max(axis=2)
        nearest_place = (photos[:, :, None] == neighbours.rows[:, None, :]).argmax(axis=2)

        sums = self._sums[items]
        lengths = np.linalg.norm(sums, axis=2).clip(min=1e-6)
        query_and_centroids = np.concatenate([queries[:, None], sums / lengths[..., None]], axis=1)
        gram = query_and_centroids @ query_and_centroids.mT
        features = {  # under the names that models store
            "reranked": reranked,  # the best logit among the item's photos
            "best_reranked": reranked.max(axis=1, keepdims=True),
            "overlap": np.take_along_axis(pairs["overlap"], nearest_place, 1),
            "centre_cosine": gram[:, 0, 1:],
            "centre_margin": partial_correlations(gram, _PARTIAL_CORRELATION_RIDGE)[:, 1:],
            "tightness": lengths / self._sizes[items],  # how alike the item's photos are
            "log_photos": np.log(self._sizes[items].clip(max=_MAX_COUNTED_PHOTOS)),
            # It levels off both ways. A logarithm made large catalogues overconfident.
            "smallness": min(fitted_items / len(self), _MAX_SMALLNESS),
        }
        return {name: np.zeros(items.shape) + values for name, values in features.items()}
