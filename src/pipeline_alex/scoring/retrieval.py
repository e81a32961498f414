"""Searching each image against all the others, in blocks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

Integers = NDArray[np.int64]
_BLOCK_NUMBERS = 1 << 25
RANKS = (1, 5, 10)


def similarity_blocks(
    queries: Tensor, gallery: Tensor, numbers: int = _BLOCK_NUMBERS
) -> Iterator[tuple[slice, Tensor]]:
    rows = max(1, numbers // len(gallery))
    for start in range(0, len(queries), rows):
        yield slice(start, start + rows), queries[start : start + rows] @ gallery.T


def nearest_others(embeddings: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The cosines and rows of each image's nearest, for embeddings of length 1."""
    count = min(count, len(embeddings) - 1)
    cosines = torch.empty(len(embeddings), count)
    rows = torch.empty(len(embeddings), count, dtype=torch.long)
    for block, similar in similarity_blocks(embeddings, embeddings):
        similar.diagonal(block.start).fill_(-torch.inf)
        cosines[block], rows[block] = similar.topk(count)
    return cosines, rows


@dataclass(frozen=True)
class Retrieval:
    """A row for each query: an image with at least one right answer to find."""

    queries: Integers
    answers: Integers  # how many right answers it has
    candidates: Integers  # how many images it is searched against
    first_hit: Integers  # the rank of the first right one, from 0; large if not in the top ten
    precision: NDArray[np.float64]  # average precision at R
    nearest: Integers  # (queries, 10 or fewer)
    cosines: NDArray[np.float32]

    def per_query(self) -> dict[str, NDArray[np.float64]]:
        recalls = {f"recall_at_{k}": (self.first_hit < k).astype(np.float64) for k in RANKS}
        return recalls | {"map_at_r": self.precision}

    def scores(self) -> dict[str, float]:
        return {
            name: float(values.mean()) if len(values) else 0.0
            for name, values in self.per_query().items()
        }


def retrieve(
    embeddings: Tensor,
    labels: Integers,
    variants: Integers,
    asks: NDArray[np.bool_] | None = None,
    searched: NDArray[np.bool_] | None = None,
) -> Retrieval:
    """Images of the query's own variant, itself among them, are left out of its search."""
    everyone = np.ones(len(labels), bool)
    gallery = np.flatnonzero(everyone if searched is None else searched)
    own = np.bincount(variants[gallery], minlength=variants.max() + 1)[variants]
    answers = np.bincount(labels[gallery], minlength=labels.max() + 1)[labels] - own
    queries = np.flatnonzero((answers > 0) & (everyone if asks is None else asks))
    answers, candidates = answers[queries], len(gallery) - own[queries]
    shown = max(1, min(RANKS[-1], len(gallery)))
    result = Retrieval(
        queries,
        answers,
        candidates,
        np.zeros(len(queries), np.int64),
        np.zeros(len(queries)),
        np.zeros((len(queries), shown), np.int64),
        np.zeros((len(queries), shown), np.float32),
    )
    if not len(queries):
        return result
    unit = normalize(embeddings.float())
    sides = [unit if len(rows) == len(unit) else unit[rows] for rows in (queries, gallery)]
    gallery_variants = torch.from_numpy(variants[gallery])
    # With huge items the ranked lists, at 30 bytes a place, outweigh the cosines.
    numbers = _BLOCK_NUMBERS // (4 if answers.max() > len(gallery) // 8 else 1)
    for block, similar in similarity_blocks(sides[0], sides[1], numbers):
        asking, wanted = queries[block], answers[block]
        similar.masked_fill_(
            torch.from_numpy(variants[asking, None]) == gallery_variants, -torch.inf
        )
        top = similar.topk(max(shown, int(wanted.max())))
        found, cosines = gallery[top.indices.numpy()], top.values.numpy()
        hits = (labels[found] == labels[asking, None]) & np.isfinite(cosines)
        ranks = np.arange(1, hits.shape[1] + 1)
        counted = hits & (ranks <= wanted[:, None])
        result.first_hit[block] = np.where(hits.any(axis=1), hits.argmax(axis=1), len(labels) + 10)
        result.precision[block] = (counted * hits.cumsum(axis=1) / ranks).sum(axis=1) / wanted
        result.nearest[block], result.cosines[block] = found[:, :shown], cosines[:, :shown]
    return result


def one_of_n(
    embeddings: Tensor, labels: Integers, variants: Integers, negatives: int, temperature: float
) -> tuple[float, float]:
    """Error and loss of picking a match among negatives, which are the same on every call."""
    order = np.lexsort((variants, labels))
    labels, variants = labels[order], variants[order]
    start, stop = (np.searchsorted(labels, labels, side) for side in ("left", "right"))
    variant_ends = np.append(np.flatnonzero(np.diff(variants)) + 1, len(labels))
    match = variant_ends[np.searchsorted(variant_ends, np.arange(len(labels)), "right")]
    match = np.where(match < stop, match, start)
    others = len(labels) - (stop - start)
    asks = np.flatnonzero((variants[match] != variants) & (others > 0))
    if not len(asks):
        return 1.0, float(np.log(negatives + 1))
    drawn = np.random.default_rng(0).integers(others[asks, None], size=(len(asks), negatives))
    drawn += (drawn >= start[asks, None]) * (stop - start)[asks, None]  # step over its own item
    unit = normalize(embeddings.float())
    query = unit[order[asks]]
    cosines = torch.stack([(query * unit[order[r]]).sum(1) for r in (match[asks], *drawn.T)], 1)
    error = (cosines[:, 1:].amax(dim=1) >= cosines[:, 0]).double().mean()
    return error.item(), -(cosines / temperature).log_softmax(dim=1)[:, 0].mean().item()
