"""A catalogue's photos by item, and the features of the few items that a query may show."""

from dataclasses import dataclass

import numpy as np

from pipeline_alex.matching.photos import Photos, colour_similarities
from pipeline_alex.matching.reranking import RERANKED, Reranker, pair_features, partial_correlations
from pipeline_alex.metrics.arrays import Doubles, Floats, Integers, Mask, row_blocks
from pipeline_alex.metrics.logit import Features
from pipeline_alex.metrics.neighbours import Neighbours, top_k

SCORED_ITEMS = 10  # that get a probability, for each query
# Stored weights are for features made with these. To change one, give its feature a new name.
_NEAREST_BY_COSINE = 6  # of those. The others are the nearest with colour counted too.
_COLOUR_PHOTOS = 64  # nearest photos, whose colours are compared
_COLOUR_WEIGHT = 0.1
_MAX_COUNTED_PHOTOS = 10
_PARTIAL_CORRELATION_RIDGE = 0.2
_DENSITY_RANKS = slice(3, SCORED_ITEMS)
# A copy of a photo, saved again:
_COPY_COSINE = 0.85
_COPY_COLOUR = 0.98
_COPY_GREY_LEVELS = 1.5  # the root mean square difference of the thumbnails
_IDENTICAL_COSINE = 0.99999


@dataclass(frozen=True)
class Shortlist:
    """The items that are scored for each query. The arrays are `(queries, items)`."""

    photos: Integers  # each item's nearest
    cosines: Floats  # to that photo
    is_copy: Mask  # whether the query is that very photo
    neighbours: Neighbours  # the photos to re-rank, among them each of `photos`
    colour_features: Features
    # For each query, its mean cosine with the 4th to 10th nearest items. It is low for a kind of
    # product that the catalogue lacks, even once a few such products have been added.
    density: Floats


class ItemIndex:
    def __init__(self, photos: Photos, items: Integers) -> None:
        """`items` must be sorted."""
        self.photos = photos
        _, self._starts, self.items, self._sizes = np.unique(
            items, return_index=True, return_inverse=True, return_counts=True
        )
        self._sums = np.add.reduceat(photos.embeddings, self._starts)

    def __len__(self) -> int:
        return len(self._sizes)

    def blocks(self, queries: Photos) -> list[Photos]:
        """As many at a time as the other methods take in bounded memory."""
        photos, dimensions = self.photos.embeddings.shape
        colour_values = _COLOUR_PHOTOS * self.photos.appearance["colours"].shape[1]
        values_per_query = max(photos, RERANKED * dimensions, colour_values)
        return [queries[block] for block in row_blocks(len(queries), values_per_query)]

    def nearest_items(self, queries: Floats, count: int, passing: Mask | None = None) -> Neighbours:
        """The nearest photo of each of the nearest items, by cosine alone."""
        cosines = queries @ self.photos.embeddings.T
        if passing is not None:
            cosines[:, ~passing] = -np.inf
        return self._nearest_photos(cosines, top_k(self._item_maxima(cosines), count))

    def nearest_photo(self, query: Floats, photo: int, passing: Mask) -> tuple[int, float] | None:
        """The row and cosine of the nearest photo that passes, of the item that has `photo`."""
        item = self.items[photo]
        rows = self._starts[item] + np.arange(self._sizes[item])
        rows = rows[passing[rows]]
        cosines = self.photos.embeddings[rows] @ query
        return (int(rows[cosines.argmax()]), float(cosines.max())) if len(rows) else None

    def photos_like(self, photo: int) -> Integers:
        """The rows of the item that has `photo`, nearest to it first."""
        item, embeddings = self.items[photo], self.photos.embeddings
        rows = self._starts[item] + np.arange(self._sizes[item])
        return rows[np.argsort(-(embeddings[rows] @ embeddings[photo]), kind="stable")]

    def centroids(self) -> Floats:
        """Each item's mean embedding, L2-normalised."""
        return self._sums / np.linalg.norm(self._sums, axis=1, keepdims=True).clip(min=1e-6)

    def shortlist(self, queries: Photos, *, with_colour: bool) -> Shortlist:
        cosines = queries.embeddings @ self.photos.embeddings.T
        item_cosines = self._item_maxima(cosines)
        items = top_k(item_cosines, SCORED_ITEMS)
        descending = np.take_along_axis(item_cosines, items, 1)
        density = descending[:, _DENSITY_RANKS if items.shape[1] > 3 else slice(-1, None)].mean(1)

        near = top_k(cosines, _COLOUR_PHOTOS)
        near_cosines = np.take_along_axis(cosines, near, 1)
        colours = colour_similarities(queries.appearance, self.photos.appearance["colours"][near])
        if with_colour:
            priorities = item_cosines.copy()
            joint = near_cosines + _COLOUR_WEIGHT * _colour_evidence(colours)
            np.maximum.at(priorities, (np.arange(len(near))[:, None], self.items[near]), joint)
            np.put_along_axis(priorities, items[:, :_NEAREST_BY_COSINE], np.inf, 1)
            items = top_k(priorities, SCORED_ITEMS)
        found = self._nearest_photos(cosines, items)
        is_of_item = items[:, :, None] == self.items[near][:, None, :]

        priorities = cosines.copy()
        np.put_along_axis(priorities, found.rows, np.inf, 1)
        reranked = top_k(priorities, RERANKED)
        return Shortlist(
            photos=found.rows,
            cosines=found.cosines,
            is_copy=self._is_copy(queries, found),
            neighbours=Neighbours(reranked, np.take_along_axis(cosines, reranked, 1)),
            colour_features=_colour_features(found.cosines, near_cosines, colours, is_of_item),
            density=density,
        )

    def features(self, queries: Photos, shortlist: Shortlist, reranker: Reranker) -> Features:
        """Of each query with each of its scored items, under the names that models store."""
        photos, neighbours = shortlist.photos, shortlist.neighbours
        items = self.items[photos]
        pairs = pair_features(neighbours, self.photos.embeddings, reranker.floor)
        is_of_item = items[:, :, None] == self.items[neighbours.rows][:, None, :]
        pair_logits = reranker.pairs.logits(pairs)[:, None, :]
        reranked = np.where(is_of_item, pair_logits, -np.inf).max(axis=2)
        nearest_place = (photos[:, :, None] == neighbours.rows[:, None, :]).argmax(axis=2)

        sums = self._sums[items]
        lengths = np.linalg.norm(sums, axis=2).clip(min=1e-6)
        centroids = sums / lengths[..., None]
        query_and_centroids = np.concatenate([queries.embeddings[:, None], centroids], axis=1)
        gram = query_and_centroids @ query_and_centroids.mT
        features = {
            # The re-ranker's own features, for the item's nearest photo:
            **{
                name: np.take_along_axis(values, nearest_place, 1) for name, values in pairs.items()
            },
            "reranked": reranked,  # its best logit among the item's photos
            "best_reranked": reranked.max(axis=1, keepdims=True),
            "centre_cosine": gram[:, 0, 1:],
            "centre_margin": partial_correlations(gram, _PARTIAL_CORRELATION_RIDGE)[:, 1:],
            "tightness": lengths / self._sizes[items],  # how alike the item's photos are
            "log_photos": np.log(self._sizes[items].clip(max=_MAX_COUNTED_PHOTOS)),
            "closeness": -np.log(1.02 - shortlist.cosines.clip(max=1)),  # steep near a copy
            "density": shortlist.density[:, None],
            **shortlist.colour_features,
        }
        return {name: np.zeros(items.shape) + values for name, values in features.items()}

    def _item_maxima(self, cosines: Floats) -> Floats:
        return np.maximum.reduceat(cosines, self._starts, axis=1)

    def _nearest_photos(self, cosines: Floats, items: Integers) -> Neighbours:
        photos, sizes = self._starts[items], self._sizes[items]
        for query, rank in zip(*np.nonzero(sizes > 1), strict=True):
            start = photos[query, rank]
            photos[query, rank] += cosines[query, start : start + sizes[query, rank]].argmax()
        return Neighbours(photos, np.take_along_axis(cosines, photos, 1))

    def _is_copy(self, queries: Photos, found: Neighbours) -> Mask:
        is_copy = found.cosines >= _IDENTICAL_COSINE
        query, rank = np.nonzero(found.cosines >= _COPY_COSINE)
        ours, theirs = queries.appearance[query], self.photos.appearance[found.rows[query, rank]]
        differences = ours["grey"].astype(np.float32) - theirs["grey"]
        is_alike = np.square(differences).mean(axis=(1, 2)) <= _COPY_GREY_LEVELS**2
        is_alike &= colour_similarities(ours, theirs["colours"][:, None])[:, 0] >= _COPY_COLOUR
        is_copy[query, rank] |= is_alike
        return is_copy


def _colour_evidence(similarities: Floats) -> Floats:
    """Only colours that are nearly the same say much."""
    return -np.log(1.002 - similarities.clip(max=1))


def _colour_features(
    item_cosines: Floats, cosines: Floats, colours: Floats, is_of_item: Mask
) -> dict[str, Doubles]:
    """From the nearest photos' cosines and colours `(queries, photos)`, for each scored item."""

    def best_of_item(values: Floats, otherwise: Floats | float) -> Doubles:
        best = np.where(is_of_item, values[:, None], -np.inf).max(axis=2)
        return np.where(np.isfinite(best), best, otherwise).astype(np.float64)

    evidence = _colour_evidence(colours)
    joint = best_of_item(cosines + _COLOUR_WEIGHT * evidence, item_cosines)
    return {
        "colour": best_of_item(evidence, 0.0),
        "cosine_and_colour": joint,
        "best_cosine_and_colour": joint.max(axis=1, keepdims=True),
    }
