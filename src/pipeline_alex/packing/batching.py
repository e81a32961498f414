"""Which images share a batch. Boundaries follow from names, so one change touches one batch."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Protocol

from pipeline_alex.dataset.entry import SPLITS, UNLABELLED, Entry
from pipeline_alex.dataset.splits import name_hash


class Batching(Protocol):
    """What a task says about batches."""

    sides: tuple[str, ...]  # the suffix of each of a batch's files: ("A", "B") for pairs

    def units(self, entries: list[Entry], capacity: int) -> Iterator[tuple[int, list[Entry]]]:
        """Units of images that must share a batch, such as an item, each with its name's hash."""

    def rows(self, unit: list[int]) -> list[list[int]]:
        """For each side, which of a unit's images its rows show."""

    def units_of_packed(self, labels: list[int]) -> list[list[int]]:
        """The units again, from the labels of a split's images in their packed order."""


class Singly:
    """Batching in which every image is a unit of its own."""

    sides: tuple[str, ...] = ("",)

    def units(self, entries: list[Entry], capacity: int) -> Iterator[tuple[int, list[Entry]]]:
        return ((name_hash(entry.path), [entry]) for entry in entries)

    def rows(self, unit: list[int]) -> list[list[int]]:
        return [unit]

    def units_of_packed(self, labels: list[int]) -> list[list[int]]:
        return [[image] for image in range(len(labels))]


def batching_of(split: str, task: Batching) -> Batching:
    return Singly() if split == UNLABELLED else task


@dataclass(frozen=True)
class PlannedBatch:
    split: str
    name: str
    units: list[list[Entry]]

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for unit in self.units for entry in unit]


def plan_batches(entries: list[Entry], task: Batching, capacity: int) -> list[PlannedBatch]:
    """Halve the range of name hashes until each part holds `capacity` images or fewer."""
    batches = []
    by_split = {s: [entry for entry in entries if entry.used and entry.split == s] for s in SPLITS}
    by_split[UNLABELLED] = [entry for entry in entries if entry.is_unlabelled]
    for split, members in by_split.items():
        units = sorted(batching_of(split, task).units(members, capacity), key=lambda unit: unit[0])
        hashes = [key for key, _ in units]
        before = [0, *accumulate(len(unit) for _, unit in units)]
        ranges = [(0, 1 << 64)]
        while ranges:
            low, high = ranges.pop()
            start, stop = bisect_left(hashes, low), bisect_left(hashes, high)
            is_too_large = before[stop] - before[start] > capacity
            # A batch is named by the top 32 bits of its range, so no range may be narrower.
            can_split = stop - start > 1 and high - low > 1 << 32
            if is_too_large and can_split:
                middle = (low + high) // 2
                ranges += [(middle, high), (low, middle)]
            elif stop > start:
                name = f"b{low >> 32:08x}"  # the letter keeps it from reading as a number
                batches.append(PlannedBatch(split, name, [unit for _, unit in units[start:stop]]))
    return batches
