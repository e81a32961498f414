"""A second look at a query's nearest photos, which weighs how they lie to each other.

Plain trousers all lie close together, and an odd shoe lies far even from its twin, so a cosine
means little by itself. All that is weighed comes from the query's own pool of nearest photos, so
the cost does not grow with the gallery, and nothing is kept about it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline_alex.records import Record
from pipeline_alex.scoring.logistic import Features, Linear, Numbers, fit_choice
from pipeline_alex.scoring.photos import Floats, Photos
from pipeline_alex.scoring.retrieval import Integers

POOL = 40
_BLOCK_NUMBERS = 1 << 23
_RIDGE = 1.0


@dataclass(frozen=True)
class Pool:
    """Each query's nearest photos, best first. A place that no photo fills has the cosine -inf."""

    rows: Integers  # (queries, POOL or fewer)
    cosines: Floats


def blocks(queries: int, numbers_each: int) -> Iterator[slice]:
    step = max(1, _BLOCK_NUMBERS // numbers_each)
    return (slice(start, start + step) for start in range(0, queries, step))


def best_columns(values: Floats, count: int) -> Integers:
    """Of each row, the largest first."""
    count = min(count, values.shape[1])
    columns = np.sort(np.argpartition(values, -count, axis=1)[:, -count:], axis=1)
    order = np.argsort(-np.take_along_axis(values, columns, 1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1)


def pool_among(photos: Photos, queries: Integers) -> Pool:
    """For some of the photos, among the others that are searched."""
    rows, cosines = [], []
    for block in blocks(len(queries), len(photos)):
        similar = photos.unit[queries[block]] @ photos.unit.T
        similar[
            (photos.variants[queries[block], None] == photos.variants) | ~photos.searched
        ] = -np.inf
        rows.append(best := best_columns(similar, POOL))
        cosines.append(np.take_along_axis(similar, best, 1))
    return Pool(np.concatenate(rows), np.concatenate(cosines))


def pair_features(pool: Pool, gallery: Floats, floor: float) -> Features:
    """`floor` stands in for the cosines to photos that a small gallery lacks."""
    count, size = pool.rows.shape
    filled = np.isfinite(pool.cosines)
    between = np.empty((count, size, size), np.float32)
    for block in blocks(count, size * gallery.shape[1]):
        vectors = gallery[pool.rows[block]]
        between[block] = vectors @ vectors.transpose(0, 2, 1)
    others = filled[:, None, :] & ~np.eye(size, dtype=bool)
    between = np.where(others, between, np.float32(floor))
    cosines = np.where(filled, pool.cosines, np.float32(floor))
    theirs = -np.sort(-between, axis=2)
    everywhere = np.ones_like(cosines)
    return {
        "cosine": cosines,
        "crowding": _crowding(cosines, 10, floor)[:, None] * everywhere,
        "its_crowding": _crowding(theirs, 10, floor),
    }


def _crowding(nearest: Floats, count: int, floor: float) -> Floats:
    some = np.maximum(nearest[..., :count], floor)
    return np.maximum((some.sum(axis=-1) + floor * (count - some.shape[-1])) / count, floor)


class Reranker(Record):
    pairs: Linear  # the odds that two photos show one item
    floor: float

    def odds(self, pool: Pool, gallery: Floats) -> Numbers:
        parts = []
        for block in blocks(len(pool.rows), 8 * POOL**2):
            some = Pool(pool.rows[block], pool.cosines[block])
            parts.append(self.pairs.odds(pair_features(some, gallery, self.floor)))
        return np.where(np.isfinite(pool.cosines), np.concatenate(parts), -np.inf)


def fit_reranker(photos: Photos) -> Reranker:
    queries = np.flatnonzero(photos.asks)
    pool = pool_among(photos, queries)
    filled = np.isfinite(pool.cosines)
    floor = float(np.quantile(pool.cosines[filled], 0.05))
    features = pair_features(pool, photos.unit, floor)
    right = photos.labels[pool.rows] == photos.labels[queries, None]
    flat = {name: values.reshape(-1, 1).astype(np.float64) for name, values in features.items()}
    pairs = fit_choice(flat, right.reshape(-1, 1), filled.reshape(-1, 1), _RIDGE)
    return Reranker(pairs=pairs, floor=floor)
