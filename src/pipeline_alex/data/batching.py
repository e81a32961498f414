"""Which images share a batch. Boundaries follow from names, so one change touches one batch."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from pipeline_alex.data.entry import SPLITS, Entry
from pipeline_alex.data.splits import name_hash
from pipeline_alex.text import composed


@dataclass(frozen=True)
class Batch:
    split: str
    name: str
    units: list[list[Entry]]  # an item's photos when matching, else one image each

    @property
    def entries(self) -> list[Entry]:
        return [entry for unit in self.units for entry in unit]


def plan_batches(entries: list[Entry], task: str, capacity: int) -> list[Batch]:
    """Halve the range of name hashes until each part holds `capacity` images or fewer."""
    batches = []
    for split in SPLITS:
        members = [entry for entry in entries if entry.used and entry.split == split]
        units = sorted(_units(members, task, capacity), key=lambda unit: unit[0])
        hashes = [key for key, _ in units]
        before = [0, *accumulate(len(unit) for _, unit in units)]
        ranges = [(0, 1 << 64)]
        while ranges:
            low, high = ranges.pop()
            start, stop = bisect_left(hashes, low), bisect_left(hashes, high)
            if (
                before[stop] - before[start] > capacity
                and stop - start > 1
                and high - low > 1 << 32
            ):
                middle = (low + high) // 2
                ranges += [(middle, high), (low, middle)]
            elif stop > start:
                # The letter keeps the name from reading as a number.
                batches.append(Batch(split, f"b{low >> 32:08x}", [u for _, u in units[start:stop]]))
    return batches


def _units(entries: list[Entry], task: str, capacity: int) -> Iterator[tuple[int, list[Entry]]]:
    if task == "classify":
        yield from ((name_hash(entry.path), [entry]) for entry in entries)
        return
    items = defaultdict(list)
    for entry in entries:
        items[entry.label].append(entry)
    even = capacity + capacity % 2
    for label, photos in items.items():
        photos.sort(key=lambda entry: (entry.role, entry.variant, composed(entry.path)))
        for start in range(0, len(photos), even):
            yield name_hash(label, start), photos[start : start + even]


def pair_up(photos: list[int]) -> tuple[list[int], list[int]]:
    """An item's A and B rows. Its halves are paired, so roles and variants face each other."""
    half = (len(photos) + 1) // 2
    return photos[:half], photos[half:] + photos[: len(photos) % 2]
