"""Settling train, val and test. A split follows from a name and the seed, so it stays put."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Protocol

import xxhash

from pipeline_alex.dataset.entry import SPLITS, Entry
from pipeline_alex.text import composed


class Splitting(Protocol):
    """What a task says about splits."""

    fewest_units: int  # of each stratum, in each split

    def split_key(self, entry: Entry) -> str:
        """Entries with one key are a unit, and stay together."""

    def stratum(self, unit: list[Entry]) -> str | None:
        """The kind of unit that each split should get some of. None if this one is no help."""

    def check_split(self, split: str, by_label: Mapping[str, list[Entry]]) -> None:
        """Refuse a split that cannot be trained on or scored."""


def name_hash(name: str, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(composed(name).encode(errors="surrogateescape"), seed)


def assign_splits(
    entries: list[Entry], task: Splitting, shares: Mapping[str, float], seed: int
) -> None:
    """Split what has no split, and carve any split that the source lacks out of its train."""
    given = {entry.split for entry in entries}
    lacking = {split: share for split, share in shares.items() if split not in given}
    given_split = {task.split_key(entry): entry.split for entry in entries if entry.split}
    units: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        entry.split = entry.split or given_split.get(task.split_key(entry), "")
        if not entry.split or (entry.split == "train" and lacking):
            units[task.split_key(entry)].append(entry)
    strata = defaultdict(list)
    for name, members in units.items():
        draw, split = name_hash(name, seed + 1) / 2**64, "train"
        left = draw
        for candidate, share in (lacking if members[0].split else shares).items():
            if 0 <= left < share:
                split = candidate
            left -= share
        for entry in members:
            entry.split = split
        if (stratum := task.stratum(members)) is not None:
            strata[stratum].append((draw, members))
    for drawn in strata.values():
        drawn.sort(key=lambda unit: unit[0])
        _top_up([members for _, members in drawn], ["train", *lacking], task.fewest_units)


def _top_up(units: list[list[Entry]], splits: list[str], fewest: int) -> None:
    """Move as few units as it takes to give each split some, train first."""
    counts = Counter(members[0].split for members in units)
    for rank, split in enumerate(splits):
        while counts[split] < fewest:
            spare = [s for s in splits if counts[s] > fewest] or [
                s for s in splits[rank + 1 :] if counts[s]
            ]
            if not spare:
                return
            donor = max(spare, key=counts.__getitem__)
            for entry in next(members for members in units if members[0].split == donor):
                entry.split = split
            counts.update({split: 1, donor: -1})


def check_splits(entries: list[Entry], task: Splitting) -> None:
    for split in SPLITS:
        by_label = defaultdict(list)
        for entry in entries:
            if entry.split == split and entry.used:
                by_label[entry.label].append(entry)
        task.check_split(split, by_label)
