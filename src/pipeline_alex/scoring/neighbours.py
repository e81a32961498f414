"""Each embedding's nearest others: exactly, or among very many through an index."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.scoring.photos import Floats
from pipeline_alex.scoring.reranking import POOL, Pool
from pipeline_alex.scoring.retrieval import nearest_others, similarity_blocks

MOST_EXACT = 30_000  # up to here, the index saves too little time to be worth a missed neighbour
_CELL, _CELLS_SEARCHED = 250, 16  # embeddings in a cell, on average
_SAMPLED_PER_CELL, _ITERATIONS = 40, 4
_AT_ONCE = 1 << 20  # cosines


def neighbours_of(unit: Floats) -> Pool:
    if len(unit) > MOST_EXACT:
        return indexed_neighbours(unit)
    cosines, rows = nearest_others(torch.from_numpy(unit), POOL)
    return Pool(rows.numpy(), cosines.numpy())


def indexed_neighbours(unit: Floats) -> Pool:
    """An inverted file: k-means cuts the space into cells, and each looks in the few nearest.

    It is not faiss's, whose OpenMP crashes beside torch's on macOS (facebookresearch/faiss#3401).
    """
    points = torch.from_numpy(unit)
    centroids = _k_means(points, max(1, len(points) // _CELL))
    probed = _nearest_cells(points, centroids, min(_CELLS_SEARCHED, len(centroids)))
    cosines = torch.full((len(points), POOL), -torch.inf)
    rows = torch.zeros(len(points), POOL, dtype=torch.long)

    def search(queries: Tensor, members: Tensor, *, is_home: bool) -> None:
        similar = points.index_select(0, queries) @ points.index_select(0, members).T
        if is_home:
            similar.masked_fill_(queries[:, None] == members, -torch.inf)
        gains = (similar.amax(dim=1) > cosines[queries, -1]).nonzero()[:, 0]
        queries, similar = queries[gains], similar.index_select(0, gains)
        best = torch.cat([cosines.index_select(0, queries), similar], dim=1).topk(POOL)
        earlier = rows.index_select(0, queries).gather(1, best.indices.clamp(max=POOL - 1))
        found = members.take((best.indices - POOL).clamp(min=0))
        cosines.index_copy_(0, queries, best.values)
        rows.index_copy_(0, queries, earlier.where(best.indices < POOL, found))

    # Cell by cell, so that all the queries that look in one share a matrix product. Each looks in
    # its own first, after which many of the others hold nothing better.
    homes = _rows_by_cell(probed[:, :1], len(centroids))
    for visitors in (homes, _rows_by_cell(probed[:, 1:], len(centroids))):
        for members, queries in zip(homes, visitors, strict=True):
            if len(members) and len(queries):
                for part in queries.split(max(1, _AT_ONCE // len(members))):
                    search(part, members, is_home=visitors is homes)
    return Pool(rows.numpy(), cosines.numpy())


def _k_means(points: Tensor, count: int) -> Tensor:
    """Spherical, on a sample."""
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    sample = points[order[: count * _SAMPLED_PER_CELL]]
    centroids = sample[:count]
    for _ in range(_ITERATIONS):
        cells = _nearest_cells(sample, centroids, 1)[:, 0]
        centroids = normalize(torch.zeros_like(centroids).index_add_(0, cells, sample))
    return centroids


def _nearest_cells(points: Tensor, centroids: Tensor, count: int) -> Tensor:
    cells = torch.empty(len(points), count, dtype=torch.long)
    for block, similar in similarity_blocks(points, centroids, _AT_ONCE):
        cells[block] = similar.topk(count).indices
    return cells


def _rows_by_cell(cells: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each cell, the rows of `cells` that name it."""
    rows = cells.flatten().argsort(stable=True) // cells.shape[1]
    return rows.split(cells.flatten().bincount(minlength=count).tolist())
