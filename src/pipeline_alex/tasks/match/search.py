"""Searching held-out photos: within their split, and against the whole catalogue."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.metrics.arrays import Doubles, Integers, Mask, l2_normalised
from pipeline_alex.metrics.neighbours import Neighbours, nearest
from pipeline_alex.metrics.retrieval import Retrieval, first_hits, retrieve
from pipeline_alex.packing.packed import Split
from pipeline_alex.tasks.outputs import Outputs

MOST_OF_AN_ITEM = 1000  # photos that are scored: the cost grows with their square
MOST_QUERIES = 10_000  # of a split, against the whole catalogue
LEAD = "catalogue_recall_at_1"
_RANKS = (1, 5)


def cap_photos_per_item(outputs: Outputs) -> Outputs:
    labels = outputs.labels
    keep = np.ones(len(labels), bool)
    for item in np.flatnonzero(np.bincount(labels) > MOST_OF_AN_ITEM):
        rows = np.flatnonzero(labels == item)
        keep[rows] = False
        keep[rows[np.linspace(0, len(rows) - 1, MOST_OF_AN_ITEM).astype(int)]] = True
    if keep.all():
        return outputs
    return replace(outputs, rows=outputs.rows[keep], values=outputs.values[keep])


def queries_and_gallery(outputs: Outputs) -> tuple[Mask, Mask]:
    """Unless the data has the two roles, every photo is in both."""
    if not outputs.split.directed:
        everyone = np.ones(len(outputs.rows), bool)
        return everyone, everyone
    is_query = outputs.split.roles[outputs.rows] == "A"
    return is_query, ~is_query


def photos_of(outputs: Outputs) -> LabelledEmbeddings:
    embeddings, roles = l2_normalised(outputs.values), queries_and_gallery(outputs)
    return LabelledEmbeddings(embeddings, outputs.labels, outputs.variants, *roles)


def search_split(outputs: Outputs) -> Retrieval:
    """Queries against their gallery where the data has them, and else each against all."""
    return retrieve(outputs.values, outputs.labels, outputs.variants, *queries_and_gallery(outputs))


@dataclass(frozen=True)
class CatalogueHits:
    queries: Integers  # rows of the outputs that are queries
    first_hit: Integers  # the rank of the first right answer, from 0
    nearest: Neighbours  # whose rows are numbers of `photos`
    chance: Doubles  # the share of the photos searched that are right answers
    photos: list[tuple[Split, int]]  # that were searched, each with its row

    def per_query(self) -> dict[str, Doubles]:
        return {f"catalogue_recall_at_{k}": (self.first_hit < k).astype(float) for k in _RANKS}

    def scores(self) -> dict[str, float]:
        recalls = {name: float(v.mean()) if len(v) else 0.0 for name, v in self.per_query().items()}
        return recalls | {
            "catalogue_images": len(self.photos),
            "catalogue_queries": len(self.queries),
        }


class _CatalogueSearch:
    """One split's queries, with their nearest photos among the parts of the catalogue so far."""

    def __init__(self, outputs: Outputs) -> None:
        self.split = outputs.split
        self.rows = np.flatnonzero(queries_and_gallery(outputs)[0])[:MOST_QUERIES]
        self.queries = photos_of(outputs).take(self.rows)
        self.nearest = Neighbours.none(len(self.rows), _RANKS[-1])
        self.of_item = np.zeros(len(self.rows), np.int64)  # how many photos there are
        self.of_variant = np.zeros(len(self.rows), np.int64)

    def search(self, part: Outputs, gallery: LabelledEmbeddings, start: int) -> None:
        queries, same_variant = self.queries, None
        self.of_item += _occurrences(queries.labels, gallery.labels)
        if part.split is self.split:  # each split numbers its own variants
            same_variant = queries.variants, gallery.variants
            self.of_variant += _occurrences(*same_variant)
        found = nearest(queries.embeddings, gallery.embeddings, _RANKS[-1], same_variant)
        self.nearest = self.nearest.merged(Neighbours(start + found.rows, found.cosines))

    def hits(self, photos: list[tuple[Split, int]]) -> CatalogueHits:
        answers = self.of_item - self.of_variant
        kept = np.flatnonzero(answers)
        found, labels = self.nearest[kept], np.array([s.labels[row] for s, row in photos])
        hits = (labels[found.rows] == self.queries.labels[kept, None]) & np.isfinite(found.cosines)
        chance = answers[kept] / (len(photos) - self.of_variant[kept])
        return CatalogueHits(self.rows[kept], first_hits(hits), found, chance, photos)


def search_catalogue(
    queries: dict[str, Outputs], catalogue: Iterable[Outputs]
) -> dict[str, CatalogueHits]:
    """One pass over the catalogue, of which only a part is in memory at a time."""
    searches = {name: _CatalogueSearch(outputs) for name, outputs in queries.items()}
    searched: list[tuple[Split, int]] = []
    for part in catalogue:
        photos = photos_of(part)
        if len(gallery := photos.take(photos.is_gallery)):
            for search in searches.values():
                search.search(part, gallery, len(searched))
            searched += [(part.split, row) for row in part.rows[photos.is_gallery].tolist()]
    return {name: search.hits(searched) for name, search in searches.items()}


def _occurrences(values: Integers, among: Integers) -> Integers:
    return np.bincount(among, minlength=values.max(initial=0) + 1)[values]
