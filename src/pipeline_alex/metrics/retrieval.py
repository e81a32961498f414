"""Retrieval scores of labelled embeddings: Recall@k, MAP@R and the 1-of-N error."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from pipeline_alex.metrics.arrays import Doubles, Floats, Integers, Mask, l2_normalised, row_blocks
from pipeline_alex.metrics.neighbours import nearest

RANKS = (1, 5, 10)
NO_HIT = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Retrieval:
    """A row for each query: an image with at least one right answer to find."""

    queries: Integers
    answers: Integers  # how many right answers it has, the R of MAP@R
    candidates: Integers  # how many images it is searched against
    first_hit: Integers  # the rank of the first right one, from 0; NO_HIT if none was retrieved
    precision: Doubles  # average precision at R
    nearest: Integers  # (queries, 10 or fewer)
    cosines: Floats

    def per_query(self) -> dict[str, Doubles]:
        recalls = {f"recall_at_{k}": (self.first_hit < k).astype(np.float64) for k in RANKS}
        return recalls | {"map_at_r": self.precision}

    def scores(self) -> dict[str, float]:
        return {
            name: float(values.mean()) if len(values) else 0.0
            for name, values in self.per_query().items()
        }


def first_hits(hits: Mask) -> Integers:
    return np.where(hits.any(axis=1), hits.argmax(axis=1), NO_HIT)


def retrieve(
    embeddings: ArrayLike,
    labels: Integers,
    variants: Integers,
    is_query: Mask | None = None,
    is_gallery: Mask | None = None,
) -> Retrieval:
    """Images of the query's own variant, itself among them, are left out of its search."""
    everyone = np.ones(len(labels), bool)
    gallery = np.flatnonzero(everyone if is_gallery is None else is_gallery)
    same_variant = np.bincount(variants[gallery], minlength=variants.max() + 1)[variants]
    answers = np.bincount(labels[gallery], minlength=labels.max() + 1)[labels] - same_variant
    queries = np.flatnonzero((answers > 0) & (everyone if is_query is None else is_query))
    answers = answers[queries]
    kept = max(1, min(RANKS[-1], len(gallery)))
    result = Retrieval(
        queries=queries,
        answers=answers,
        candidates=len(gallery) - same_variant[queries],
        first_hit=np.zeros(len(queries), np.int64),
        precision=np.zeros(len(queries)),
        nearest=np.zeros((len(queries), kept), np.int64),
        cosines=np.zeros((len(queries), kept), np.float32),
    )
    vectors = l2_normalised(embeddings)
    gallery_vectors = vectors if len(gallery) == len(vectors) else vectors[gallery]
    for block in row_blocks(len(queries), len(gallery)):
        rows, r = queries[block], answers[block]
        k = max(kept, int(r.max()))
        found = nearest(vectors[rows], gallery_vectors, k, (variants[rows], variants[gallery]))
        retrieved = gallery[found.rows]
        hits = (labels[retrieved] == labels[rows, None]) & np.isfinite(found.cosines)
        ranks = np.arange(1, hits.shape[1] + 1)
        precisions = hits.cumsum(axis=1) / ranks
        result.first_hit[block] = first_hits(hits)
        result.precision[block] = (precisions * (hits & (ranks <= r[:, None]))).sum(axis=1) / r
        result.nearest[block] = retrieved[:, :kept]
        result.cosines[block] = found.cosines[:, :kept]
    return result


def one_of_n(
    embeddings: ArrayLike, labels: Integers, variants: Integers, negatives: int, temperature: float
) -> tuple[float, float]:
    """Error and loss of picking a positive among negatives, which are the same on every call."""
    order = np.lexsort((variants, labels))
    labels, variants = labels[order], variants[order]
    item_start = np.searchsorted(labels, labels, "left")
    item_stop = np.searchsorted(labels, labels, "right")
    # The positive is the first photo of the item's next variant, going round.
    variant_ends = np.append(np.flatnonzero(np.diff(variants)) + 1, len(labels))
    positives = variant_ends[np.searchsorted(variant_ends, np.arange(len(labels)), "right")]
    positives = np.where(positives < item_stop, positives, item_start)
    item_sizes = item_stop - item_start
    queries = np.flatnonzero((variants[positives] != variants) & (item_sizes < len(labels)))
    if not len(queries):
        return 1.0, float(np.log(negatives + 1))
    own_start, own_size = item_start[queries, None], item_sizes[queries, None]
    random = np.random.default_rng(0)
    drawn = random.integers(len(labels) - own_size, size=(len(queries), negatives))
    drawn = np.where(drawn >= own_start, drawn + own_size, drawn)  # step over its own item
    vectors = l2_normalised(embeddings)
    anchors = vectors[order[queries]]
    columns = (positives[queries], *drawn.T)
    cosines = np.stack([np.vecdot(anchors, vectors[order[rows]]) for rows in columns], axis=1)
    error = np.mean(cosines[:, 1:].max(axis=1) >= cosines[:, 0])
    loss = -log_softmax(cosines / temperature, axis=1)[:, 0].mean()
    return float(error), float(loss)
