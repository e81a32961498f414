"""Each embedding's nearest others: exactly, or among very many through an index."""

from typing import Any

import numpy as np
import torch

from pipeline_alex.scoring.photos import Floats
from pipeline_alex.scoring.reranking import POOL, Pool
from pipeline_alex.scoring.retrieval import nearest_others

MOST_EXACT = 30_000  # up to here, the index saves too little time to be worth a missed neighbour
_CELL, _CELLS_SEARCHED = 250, 16  # embeddings in a cell, on average
_AT_ONCE = 8192  # queries


def neighbours_of(unit: Floats) -> Pool:
    if len(unit) > MOST_EXACT:
        return indexed_neighbours(unit)
    cosines, rows = nearest_others(torch.from_numpy(unit), POOL)
    return Pool(rows.numpy(), cosines.numpy())


def indexed_neighbours(unit: Floats) -> Pool:
    """k-means cuts the space into cells, and each embedding looks in the few nearest to it.

    Numbers are kept in a byte each, since reading them is what takes the time.
    """
    import faiss
    from faiss.contrib.ivf_tools import add_preassigned

    index: Any = faiss.index_factory(
        unit.shape[1], f"IVF{max(1, len(unit) // _CELL)},SQ8", faiss.METRIC_INNER_PRODUCT
    )
    index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 4, 40, _CELLS_SEARCHED
    index.train(unit)
    closeness, cells = index.quantizer.search(unit, _CELLS_SEARCHED)  # once, to add and to search
    add_preassigned(index, unit, own := np.ascontiguousarray(cells[:, 0]))
    rows, cosines = np.empty((len(unit), POOL), np.int64), np.empty((len(unit), POOL), np.float32)
    by_cell = np.argsort(own, kind="stable")
    for members in np.array_split(by_cell, -(-len(unit) // _AT_ONCE)):  # which read the same cells
        near = cells[members], closeness[members]
        similar, found = index.search_preassigned(unit[members], POOL + 1, *near)
        others = np.argsort(found == members[:, None], axis=1, kind="stable")[:, :POOL]
        rows[members] = np.take_along_axis(found, others, 1)
        cosines[members] = np.take_along_axis(similar, others, 1)
    cosines[rows < 0] = -np.inf
    return Pool(rows.clip(min=0), cosines)
