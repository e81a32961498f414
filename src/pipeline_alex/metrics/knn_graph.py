"""Each embedding's nearest others: exactly, or among very many through an inverted file index."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from pipeline_alex.metrics.arrays import Floats, Integers, l2_normalised, row_blocks
from pipeline_alex.metrics.neighbours import Neighbours, nearest

MAX_EXACT = 30_000  # up to here, the index saves too little time to be worth a missed neighbour
_MEAN_CELL_SIZE = 250
_CELLS_SEARCHED = 16
_K_MEANS_SAMPLES_PER_CELL = 40
_K_MEANS_ITERATIONS = 4


def knn_graph(embeddings: Floats, k: int) -> Neighbours:
    if len(embeddings) > MAX_EXACT:
        return approximate_knn_graph(embeddings, k)
    rows = np.arange(len(embeddings))
    return nearest(embeddings, embeddings, min(k, len(rows) - 1), exclude=(rows, rows))


def approximate_knn_graph(embeddings: Floats, k: int) -> Neighbours:
    """k-means cuts the space into cells, and each embedding is sought in the few nearest.

    It is not faiss's, whose OpenMP crashes beside torch's on macOS (facebookresearch/faiss#3401).
    """
    centroids = _centroids(embeddings, max(1, len(embeddings) // _MEAN_CELL_SIZE))
    cells = nearest(embeddings, centroids, _CELLS_SEARCHED).rows
    found = Neighbours.none(len(embeddings), k)

    def search(queries: Integers, members: Integers) -> None:
        cosines = embeddings[queries] @ embeddings[members].T
        cosines[queries[:, None] == members] = -np.inf
        improves = cosines.max(axis=1) > found.cosines[queries, -1]
        queries, cosines = queries[improves], cosines[improves]
        best = found[queries].merged(Neighbours(np.broadcast_to(members, cosines.shape), cosines))
        found.rows[queries], found.cosines[queries] = best.rows, best.cosines

    # Cell by cell, so that all the queries that look in one share a matrix product. Each looks in
    # its own first, after which many of the others hold nothing better.
    members_by_cell = _rows_by_cell(cells[:, :1], len(centroids))
    visitors_by_cell = _rows_by_cell(cells[:, 1:], len(centroids))
    for queries_by_cell in (members_by_cell, visitors_by_cell):
        for members, queries in zip(members_by_cell, queries_by_cell, strict=True):
            if len(members):
                for block in row_blocks(len(queries), len(members)):
                    search(queries[block], members)
    return found


def _centroids(embeddings: Floats, count: int) -> Floats:
    order = np.random.default_rng(0).permutation(len(embeddings))
    sample = embeddings[order[: count * _K_MEANS_SAMPLES_PER_CELL]]
    with warnings.catch_warnings(action="ignore"):  # of an empty cell, which does no harm
        centroids, _ = kmeans2(sample, sample[:count].copy(), _K_MEANS_ITERATIONS, minit="matrix")
    return l2_normalised(centroids)


def _rows_by_cell(cells: Integers, count: int) -> list[Integers]:
    """For each cell, the rows of `cells` that name it."""
    rows = np.argsort(cells, axis=None, kind="stable") // max(1, cells.shape[1])
    return np.split(rows, np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])
