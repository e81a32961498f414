"""The model's outputs, column by column, and what the labels say of each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from pipeline_alex.dataset.tags import column_of, tags_of, unknown_tags_of
from pipeline_alex.records import Record

YES, NO, UNKNOWN = 1, 0, -1
Truth = NDArray[np.int8]  # `(images, tags)`


class TagColumn(Record):
    name: str  # "" for the tags that name no column
    tags: list[str]
    exclusive: bool  # whether an image has exactly one of them

    @property
    def title(self) -> str:
        return self.name or "tags"

    @property
    def prefix(self) -> str:
        return self.name and f"{self.name}="

    @property
    def values(self) -> list[str]:
        return [tag.removeprefix(self.prefix) for tag in self.tags]


def columns_of(labels: Iterable[str]) -> list[TagColumn]:
    tags: set[str] = set()
    several: set[str] = set()
    for label in labels:
        tags.update(own := tags_of(label))
        counts = Counter(map(column_of, own))
        several.update(name for name, count in counts.items() if count > 1)
        if not counts[""]:  # which is a no to them all, where a blank in a column is unknown
            several.add("")
    ordered = groupby(sorted(tags, key=lambda tag: (column_of(tag), tag)), column_of)
    return [
        TagColumn(name=name, tags=list(own), exclusive=name not in several) for name, own in ordered
    ]


def all_tags(columns: Iterable[TagColumn]) -> list[str]:
    return [tag for column in columns for tag in column.tags]


def with_places(columns: Iterable[TagColumn]) -> Iterator[tuple[TagColumn, slice]]:
    start = 0
    for column in columns:
        yield column, slice(start, start := start + len(column.tags))


class Labels:
    """Held sparse, since nearly every image may have a label of its own."""

    def __init__(self, columns: Sequence[TagColumn], labels: Sequence[str]) -> None:
        tags, each = all_tags(columns), [tags_of(label) for label in labels]
        self._yes = _marks(each, tags)
        self._unsure = _marks(map(unknown_tags_of, labels), tags)
        filled = (
            {"", *map(column_of, own)} if n else () for n, own in zip(labels, each, strict=True)
        )
        self._filled = _marks(filled, [column.name for column in columns])
        self._column = np.repeat(np.arange(len(columns)), [len(c.tags) for c in columns])

    def truth(self, numbers: NDArray[np.int64]) -> Truth:
        """For the labels with these numbers. A column with no value says nothing of its tags."""
        known = self._filled[numbers].toarray()[:, self._column] & ~self._unsure[numbers].toarray()
        return np.where(known, self._yes[numbers].toarray(), np.int8(UNKNOWN))

    def of_products(
        self, numbers: NDArray[np.int64], products: NDArray[np.int64]
    ) -> tuple[csc_array, NDArray[np.bool_]]:
        """The tags that each product has on any of its images, and the columns that it fills."""
        names, rows = np.unique(products, return_inverse=True)
        shape = len(names), self._yes.shape[0]
        labels = csr_array((np.ones(len(rows), bool), (rows, numbers)), shape)
        return csc_array(labels @ self._yes, dtype=np.int64), (labels @ self._filled).toarray()


def truth_of(columns: Sequence[TagColumn], labels: Sequence[str]) -> Truth:
    number = {label: n for n, label in enumerate(dict.fromkeys(labels))}
    return Labels(columns, list(number)).truth(np.array([number[n] for n in labels], np.int64))


def _marks(rows: Iterable[Iterable[str]], names: list[str]) -> csr_array:
    place = {name: number for number, name in enumerate(names)}
    found = [[place[name] for name in row if name in place] for row in rows]
    indices, starts = np.fromiter(chain(*found), np.int64), np.cumsum([0, *map(len, found)])
    return csr_array((np.ones(len(indices), bool), indices, starts), (len(found), len(names)))
