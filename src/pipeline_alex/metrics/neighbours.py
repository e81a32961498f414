"""Exact nearest neighbours by cosine, among L2-normalised embeddings."""

from dataclasses import dataclass

import numpy as np

from pipeline_alex.metrics.arrays import Floats, Integers, row_blocks


@dataclass(frozen=True)
class Neighbours:
    """Both are `(queries, k)`, nearest first. A place that nothing fills has the cosine -inf."""

    rows: Integers  # of the gallery
    cosines: Floats

    @classmethod
    def none(cls, queries: int, k: int) -> "Neighbours":
        return cls(np.zeros((queries, k), np.int64), np.full((queries, k), -np.inf, np.float32))

    def __getitem__(self, queries: slice | Integers) -> "Neighbours":
        return Neighbours(self.rows[queries], self.cosines[queries])

    def merged(self, other: "Neighbours") -> "Neighbours":
        """The k nearest of two searches with the same queries."""
        rows = np.hstack([self.rows, other.rows])
        cosines = np.hstack([self.cosines, other.cosines])
        best = top_k(cosines, self.rows.shape[1])
        return Neighbours(np.take_along_axis(rows, best, 1), np.take_along_axis(cosines, best, 1))


def top_k(values: Floats, k: int) -> Integers:
    """The columns of each row's k largest values, largest first."""
    k = min(k, values.shape[1])
    columns = np.sort(np.argpartition(values, -k, axis=1)[:, -k:], axis=1)
    order = np.argsort(-np.take_along_axis(values, columns, 1), axis=1, kind="stable")
    return np.take_along_axis(columns, order, 1)


def nearest(
    queries: Floats, gallery: Floats, k: int, exclude: tuple[Integers, Integers] | None = None
) -> Neighbours:
    """`exclude` has an id for each query and each gallery row. Pairs of one id are left out."""
    found = Neighbours.none(len(queries), min(k, len(gallery)))
    if not len(gallery):
        return found
    for block in row_blocks(len(queries), len(gallery)):
        cosines = queries[block] @ gallery.T
        if exclude:
            query_ids, gallery_ids = exclude
            cosines[query_ids[block, None] == gallery_ids] = -np.inf
        found.rows[block] = top_k(cosines, k)
        found.cosines[block] = np.take_along_axis(cosines, found.rows[block], 1)
    return found
