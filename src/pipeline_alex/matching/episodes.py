"""Episodes: held-out photos are filed against a catalogue, as `assign` would file them.

A query is of one of four kinds, by what the catalogue keeps of its item:

- nothing, so that it is new. That is a third of the queries;
- only its other variants: the query shows another colour;
- all but the photo itself: the query shows a known colour from another side;
- everything, if the query is a changed copy of the photo.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.photos import Photos
from pipeline_alex.metrics.arrays import Integers, Mask

MIN_ITEMS = 3  # that have a photo to find, so that an episode can leave one out
_NEW_SHARE = 1 / 3
_MAX_EPISODES = 60
_OTHER_VARIANT, _OTHER_PHOTO, _SAME_PHOTO = range(3)


@dataclass(frozen=True)
class LabelledCatalogue:
    photos: Photos
    labels: Integers
    variants: Integers
    is_gallery: Mask

    def query_kinds(self, is_changed: bool) -> Mask:
        """`(photos, 3)`: whether each can find another variant, another photo, and itself."""
        of_item = np.bincount(self.labels, self.is_gallery)[self.labels]
        of_variant = np.bincount(self.variants, self.is_gallery)[self.variants]
        # Where the data has queries and a gallery, a gallery photo is a query only as a copy.
        is_query = ~self.is_gallery | self.is_gallery.all()
        kinds = (
            is_query & (of_item > of_variant),
            is_query & (of_variant > self.is_gallery),
            self.is_gallery & is_changed,
        )
        return np.stack(kinds, axis=1)

    def index(self, is_kept: Mask) -> tuple[ItemIndex, Integers]:
        """Of these photos of the gallery, and the label of each of its photos."""
        rows = np.flatnonzero(is_kept & self.is_gallery)
        rows = rows[np.argsort(self.labels[rows], kind="stable")]
        return ItemIndex(self.photos[rows], self.labels[rows]), self.labels[rows]


@dataclass(frozen=True)
class HeldOut:
    """The photos of a catalogue that its embeddings were not fitted on."""

    catalogue: LabelledCatalogue
    rows: Integers
    changed: Photos | None = None  # a changed copy of each, which is the query in its place

    def items(self) -> set[int]:
        """Those that have something to find, other than a copy."""
        is_answerable = self.catalogue.query_kinds(is_changed=False)[self.rows].any(axis=1)
        return set(self.catalogue.labels[self.rows[is_answerable]].tolist())


@dataclass(frozen=True)
class Episode:
    queries: Photos
    query_labels: Integers
    catalogue: ItemIndex
    catalogue_labels: Integers  # of its photos
    share: float  # of the items, that took part
    is_changed: bool

    @property
    def is_new(self) -> Mask:
        return ~np.isin(self.query_labels, self.catalogue_labels)


def episodes(
    sets: Sequence[HeldOut], total_queries: int, shares: Sequence[float] = (1,)
) -> Iterator[Episode]:
    """Each has one query for each item. The sets take turns, at each share of the catalogue."""
    random, made = np.random.default_rng(0), 0
    turns = [(held_out, share) for share in shares for held_out in sets]
    for number, (held_out, share) in enumerate(islice(cycle(turns), _MAX_EPISODES)):
        if made >= total_queries and number >= len(turns):
            return
        if episode := _episode(held_out, share, random):
            made += len(episode.queries)
            yield episode


def _episode(held_out: HeldOut, share: float, random: np.random.Generator) -> Episode | None:
    catalogue, changed = held_out.catalogue, held_out.changed
    labels, variants = catalogue.labels, catalogue.variants
    is_present = random.random(labels.max() + 1) < share
    kinds = catalogue.query_kinds(changed is not None)
    place = np.full(len(labels), -1)  # among the held-out photos
    place[held_out.rows] = np.arange(len(held_out.rows))

    # Every item gives up a photo as a query does. If only queries' items did, it would mark them.
    rows = random.permutation(np.flatnonzero(kinds.any(axis=1) & is_present[labels]))
    rows = rows[np.argsort(place[rows] < 0, kind="stable")]
    rows = rows[np.sort(np.unique(labels[rows], return_index=True)[1])]
    kind = np.where(kinds[rows], random.random((len(rows), 3)), -1).argmax(axis=1)
    query_rows = rows[place[rows] >= 0]
    if len(query_rows) < MIN_ITEMS:
        return None
    is_present[labels[query_rows[: round(len(query_rows) * _NEW_SHARE)]]] = False
    is_kept = is_present[labels] & ~np.isin(variants, variants[rows[kind == _OTHER_VARIANT]])
    is_kept[rows[kind == _OTHER_PHOTO]] = False
    queries = catalogue.photos[query_rows] if changed is None else changed[place[query_rows]]
    index, index_labels = catalogue.index(is_kept)
    return Episode(queries, labels[query_rows], index, index_labels, share, changed is not None)
