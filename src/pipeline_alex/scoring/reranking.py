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

POOL = 32
_BLOCK_NUMBERS, _QUERIES_AT_ONCE = 1 << 23, 64
_RIDGE = 1.0
# Stored weights are for features made with these. To change one, give its feature a new name.
_CROWD, _NEAREST, _RELATIVE, _NOISE = 10, 0.001, 0.4, 0.5
_ITSELF = np.eye(POOL + 1, dtype=bool)


@dataclass(frozen=True)
class Pool:
    """Each query's nearest photos. A place that no photo fills has the cosine -inf."""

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
    """Of the query with each photo of its pool. Here the query is row 0, and the pool follows."""
    count, size = pool.rows.shape
    vectors, filled = gallery[pool.rows], np.zeros((count, POOL + 1), bool)
    filled[:, 0], filled[:, 1 : size + 1] = True, np.isfinite(pool.cosines)
    cosines = np.zeros((count, POOL + 1, POOL + 1), np.float32)
    cosines[:, 1 : size + 1, 1 : size + 1] = vectors @ vectors.transpose(0, 2, 1)
    cosines[:, 0, 1 : size + 1] = cosines[:, 1 : size + 1, 0] = pool.cosines
    real = filled[:, :, None] & filled[:, None, :] & ~_ITSELF
    # Photos that a small gallery lacks count as far ones, and so do all that are farther still.
    near = np.maximum(np.where(real, cosines, -1), np.float32(floor))
    ranked = np.sort(near, axis=2)
    crowding = ranked[..., -_CROWD:].mean(axis=2)
    # Each photo's neighbourhood, as weights that add up to 1. It counts as its own nearest.
    distances = 1 + _NEAREST - np.where(_ITSELF, ranked[..., -1:], near).clip(max=1)
    weights = 1 / (distances * distances * distances)
    weights /= weights.sum(axis=2, keepdims=True)
    relative = near - _RELATIVE * crowding[:, :, None]
    third = np.maximum(weights[:, :1], weights) * ~(_ITSELF | _ITSELF[0])
    features = {
        "cosine": np.where(real[:, 0], cosines[:, 0], floor),
        "crowding": crowding[:, :1] + crowding,
        # How much of their neighbourhoods the two have in common.
        "overlap": np.minimum(weights[:, :1], weights).sum(axis=2),
        # How differently they lie to the photos near either.
        "discord": (abs(relative[:, :1] - relative) * third).sum(axis=2) / third.sum(axis=2),
        "partial_correlation": partial_correlations(np.where(real, cosines, _ITSELF), _NOISE),
    }
    return {name: values[:, 1 : size + 1].astype(np.float64) for name, values in features.items()}


def partial_correlations(cosines: Floats, noise: float) -> Floats:
    """What the first of each set of vectors shares with each, and the rest do not explain."""
    inverse = np.linalg.inv(cosines + noise * np.eye(cosines.shape[1], dtype=np.float32))
    spread = np.sqrt(inverse.diagonal(axis1=1, axis2=2))
    return -inverse[:, 0] / (spread[:, :1] * spread)


def _features_of(pool: Pool, gallery: Floats, floor: float) -> Iterator[Features]:
    """A few queries at a time, so that their work stays in the processor's cache."""
    for start in range(0, len(pool.rows), _QUERIES_AT_ONCE):
        block = slice(start, start + _QUERIES_AT_ONCE)
        yield pair_features(Pool(pool.rows[block], pool.cosines[block]), gallery, floor)


class Reranker(Record):
    pairs: Linear  # the odds that two photos show one item
    floor: float  # a cosine that counts as far

    def odds(self, pool: Pool, gallery: Floats) -> Numbers:
        """Their logarithm, for each place of the pool."""
        parts = [self.pairs.odds(features) for features in _features_of(pool, gallery, self.floor)]
        return np.where(np.isfinite(pool.cosines), np.concatenate(parts), -np.inf)


def reranked_hits(photos: Photos, reranker: Reranker) -> tuple[Integers, Numbers]:
    """The photos that have an answer to find, and whether each one's first is right."""
    if not len(queries := np.flatnonzero(photos.answerable())):
        return queries, np.zeros(0)
    pool = pool_among(photos, queries)
    first = pool.rows[np.arange(len(queries)), reranker.odds(pool, photos.unit).argmax(axis=1)]
    return queries, (photos.labels[first] == photos.labels[queries]).astype(np.float64)


def fit_reranker(photos: Photos) -> Reranker:
    queries = np.flatnonzero(photos.asks)
    pool = pool_among(photos, queries)
    filled = np.isfinite(pool.cosines)
    floor = float(np.quantile(pool.cosines[filled], 0.05))
    parts = list(_features_of(pool, photos.unit, floor))
    features = {name: np.concatenate([p[name] for p in parts]).reshape(-1, 1) for name in parts[0]}
    right = photos.labels[pool.rows] == photos.labels[queries, None]
    pairs = fit_choice(features, right.reshape(-1, 1), filled.reshape(-1, 1), _RIDGE)
    return Reranker(pairs=pairs, floor=floor)
