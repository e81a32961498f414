"""Re-ranking: a logistic regression on how a query and its nearest photos lie to each other.

Plain trousers all lie close together, and an odd shoe lies far even from its twin, so a cosine
means little by itself. Every feature comes from the query's own nearest photos, so the cost does
not grow with the gallery, and nothing is stored about it.
"""

from collections.abc import Iterator

import numpy as np

from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.metrics.arrays import Doubles, Floats, Integers
from pipeline_alex.metrics.logit import Features, LogitModel, fit_logit_model
from pipeline_alex.metrics.neighbours import Neighbours
from pipeline_alex.records import Record

RERANKED = 32  # nearest photos of each query
_QUERIES_AT_ONCE = 64  # so that their work stays in the processor's cache
_RIDGE = 1.0
# Stored weights are for features made with these. To change one, give its feature a new name.
_HUBNESS_NEIGHBOURS = 10
_HUBNESS_WEIGHT = 0.4
_MIN_DISTANCE = 0.001
_PARTIAL_CORRELATION_RIDGE = 0.5
_IS_ITSELF = np.eye(RERANKED + 1, dtype=bool)


class Reranker(Record):
    pairs: LogitModel  # of two photos showing one item
    floor: float  # a cosine that counts as far

    def logits(self, neighbours: Neighbours, gallery: Floats) -> Doubles:
        """For each query and neighbour."""
        blocks = _pair_features_in_blocks(neighbours, gallery, self.floor)
        logits = np.concatenate([self.pairs.logits(features) for features in blocks])
        return np.where(np.isfinite(neighbours.cosines), logits, -np.inf)


def fit_reranker(photos: LabelledEmbeddings) -> Reranker:
    queries = np.flatnonzero(photos.is_query)
    neighbours = photos.neighbours(queries, RERANKED)
    is_filled = np.isfinite(neighbours.cosines)
    floor = float(np.quantile(neighbours.cosines[is_filled], 0.05))
    blocks = list(_pair_features_in_blocks(neighbours, photos.embeddings, floor))
    # Each pair is a case of its own, with one option.
    features = {
        name: np.concatenate([block[name] for block in blocks]).reshape(-1, 1) for name in blocks[0]
    }
    is_same_item = photos.labels[neighbours.rows] == photos.labels[queries, None]
    pairs = fit_logit_model(features, is_same_item.reshape(-1, 1), is_filled.reshape(-1, 1), _RIDGE)
    return Reranker(pairs=pairs, floor=floor)


def reranked_hits(photos: LabelledEmbeddings, reranker: Reranker) -> tuple[Integers, Doubles]:
    """The answerable queries, and whether each one's first answer is right."""
    queries = np.flatnonzero(photos.answerable())
    if not len(queries):
        return queries, np.zeros(0)
    neighbours = photos.neighbours(queries, RERANKED)
    best = reranker.logits(neighbours, photos.embeddings).argmax(axis=1)
    first = neighbours.rows[np.arange(len(queries)), best]
    return queries, (photos.labels[first] == photos.labels[queries]).astype(np.float64)


def pair_features(neighbours: Neighbours, gallery: Floats, floor: float) -> Features:
    """Of each query with each of its neighbours.

    The matrices here are `(queries, 33, 33)`: the query is photo 0, and its neighbours follow.
    """
    count, k = neighbours.rows.shape
    others = slice(1, k + 1)
    vectors = gallery[neighbours.rows]
    cosines = np.zeros((count, RERANKED + 1, RERANKED + 1), np.float32)
    cosines[:, others, others] = vectors @ vectors.mT
    cosines[:, 0, others] = cosines[:, others, 0] = neighbours.cosines
    is_filled = np.zeros((count, RERANKED + 1), bool)
    is_filled[:, 0], is_filled[:, others] = True, np.isfinite(neighbours.cosines)
    is_pair = is_filled[:, :, None] & is_filled[:, None, :] & ~_IS_ITSELF

    # Photos that a small gallery lacks count as far ones, and so do all that are farther still.
    floored = np.maximum(np.where(is_pair, cosines, -1), np.float32(floor))
    ascending = np.sort(floored, axis=2)
    hubness = ascending[..., -_HUBNESS_NEIGHBOURS:].mean(axis=2)

    # Each photo's neighbourhood, as weights that add up to 1. It counts as its own nearest.
    distances = 1 + _MIN_DISTANCE - np.where(_IS_ITSELF, ascending[..., -1:], floored).clip(max=1)
    weights = 1 / (distances * distances * distances)
    weights /= weights.sum(axis=2, keepdims=True)

    # How differently the two lie to third photos that are near either.
    corrected = floored - _HUBNESS_WEIGHT * hubness[:, :, None]
    third_weights = np.where(_IS_ITSELF | _IS_ITSELF[0], 0, np.maximum(weights[:, :1], weights))
    disagreement = (abs(corrected[:, :1] - corrected) * third_weights).sum(axis=2)

    gram = np.where(is_pair, cosines, _IS_ITSELF)
    features = {  # under the names that models store
        "cosine": np.where(is_pair[:, 0], cosines[:, 0], floor),
        "crowding": hubness[:, :1] + hubness,  # with the cosine, this gives CSLS
        "overlap": np.minimum(weights[:, :1], weights).sum(axis=2),  # of their neighbourhoods
        # How much the two differ in their cosines to the other neighbours:
        "discord": disagreement / third_weights.sum(axis=2),
        "partial_correlation": partial_correlations(gram, _PARTIAL_CORRELATION_RIDGE),
    }
    return {name: values[:, others].astype(np.float64) for name, values in features.items()}


def partial_correlations(gram: Floats, ridge: float) -> Floats:
    """Of the first of each set of vectors with each other one, given all the rest."""
    precision = np.linalg.inv(gram + ridge * np.eye(gram.shape[1], dtype=np.float32))
    scales = np.sqrt(precision.diagonal(axis1=1, axis2=2))
    return -precision[:, 0] / (scales[:, :1] * scales)


def _pair_features_in_blocks(
    neighbours: Neighbours, gallery: Floats, floor: float
) -> Iterator[Features]:
    for start in range(0, len(neighbours.rows), _QUERIES_AT_ONCE):
        yield pair_features(neighbours[start : start + _QUERIES_AT_ONCE], gallery, floor)
