"""Which photos ask and which answer: within a split, and against the whole catalogue."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from pipeline_alex.scoring.outputs import Outputs
from pipeline_alex.scoring.photos import Photos
from pipeline_alex.scoring.retrieval import Integers, Retrieval, retrieve, similarity_blocks

MOST_OF_AN_ITEM = 1000  # photos that are scored: the cost grows with their square
MOST_QUERIES = 10_000  # of a split, against the whole catalogue
LEAD = "catalogue_recall_at_1"
_RANKS = (1, 5)


def without_excess(outputs: Outputs) -> Outputs:
    labels = outputs.labels
    keep = np.ones(len(labels), bool)
    for item in np.flatnonzero(np.bincount(labels) > MOST_OF_AN_ITEM):
        rows = np.flatnonzero(labels == item)
        keep[rows] = False
        keep[rows[np.linspace(0, len(rows) - 1, MOST_OF_AN_ITEM).astype(int)]] = True
    if keep.all():
        return outputs
    return replace(outputs, rows=outputs.rows[keep], values=outputs.values[keep])


def sides(outputs: Outputs) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which photos ask, and which are searched."""
    if not outputs.split.directed:
        return (everyone := np.ones(len(outputs.rows), bool)), everyone
    asks = outputs.split.roles[outputs.rows] == "A"
    return asks, ~asks


def photos_of(outputs: Outputs) -> Photos:
    unit = normalize(outputs.values.float()).numpy()
    return Photos(unit, outputs.labels, outputs.variants, *sides(outputs))


def search_split(outputs: Outputs) -> Retrieval:
    """Queries against their gallery where the data has them, and else each against all."""
    return retrieve(outputs.values, outputs.labels, outputs.variants, *sides(outputs))


@dataclass(frozen=True)
class CatalogueHits:
    queries: Integers  # rows of the outputs that asked
    first_hit: Integers  # the rank of the first right answer, from 0
    images: int  # that were searched

    def per_query(self) -> dict[str, NDArray[np.float64]]:
        return {f"catalogue_recall_at_{k}": (self.first_hit < k).astype(float) for k in _RANKS}

    def scores(self) -> dict[str, float]:
        recalls = {name: float(v.mean()) if len(v) else 0.0 for name, v in self.per_query().items()}
        return recalls | {"catalogue_images": self.images, "catalogue_queries": len(self.queries)}


class _Asking:
    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.rows = np.flatnonzero(sides(outputs)[0])[:MOST_QUERIES]
        self.unit = normalize(outputs.values[self.rows].float())
        self.labels = torch.from_numpy(outputs.labels[self.rows, None])
        self.variants = torch.from_numpy(outputs.variants[self.rows, None])
        self.right = torch.full((len(self.rows),), -torch.inf)  # the best cosine of its own item
        self.wrong = torch.full((len(self.rows), _RANKS[-1]), -torch.inf)  # and the best of others

    def meet(self, part: Outputs, searched: NDArray[np.bool_]) -> None:
        labels, variants = (torch.from_numpy(a[searched]) for a in (part.labels, part.variants))
        unit = normalize(part.values[torch.from_numpy(searched)].float())
        for block, cosines in similarity_blocks(self.unit, unit, 1 << 23):
            if part.split is self.outputs.split:
                cosines.masked_fill_(self.variants[block] == variants, -torch.inf)
            own = self.labels[block] == labels
            best = cosines.masked_fill(~own, -torch.inf).amax(dim=1)
            self.right[block] = self.right[block].maximum(best)
            rivals = torch.cat([self.wrong[block], cosines.masked_fill_(own, -torch.inf)], dim=1)
            self.wrong[block] = rivals.topk(_RANKS[-1]).values

    def hits(self, images: int) -> CatalogueHits:
        answerable = self.right.isfinite().numpy()
        ranks = (self.wrong >= self.right[:, None]).sum(dim=1).numpy()
        return CatalogueHits(self.rows[answerable], ranks[answerable], images)


def search_catalogue(
    asking: dict[str, Outputs], catalogue: Iterable[Outputs]
) -> dict[str, CatalogueHits]:
    """One pass over the catalogue, of which only a part is in memory at a time."""
    searches, images = {name: _Asking(outputs) for name, outputs in asking.items()}, 0
    for part in catalogue:
        if (searched := sides(part)[1]).any():
            images += int(searched.sum())
            for search in searches.values():
                search.meet(part, searched)
    return {name: search.hits(images) for name, search in searches.items()}
