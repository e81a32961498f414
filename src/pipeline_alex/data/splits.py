"""Settling train, val and test. A split follows from a name and the seed, so it stays put."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import xxhash

from pipeline_alex.data.entry import SPLITS, Entry
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed, counted

_FEWEST_ITEMS = 2  # with one item in a split, every search succeeds


def name_hash(name: str, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(composed(name).encode(errors="surrogateescape"), seed)


def assign_splits(entries: list[Entry], task: str, shares: Mapping[str, float], seed: int) -> None:
    """Split what has no split, and carve any split that the source lacks out of its train."""
    given = {entry.split for entry in entries}
    lacking = {split: share for split, share in shares.items() if split not in given}
    item_split = {entry.label: entry.split for entry in entries if entry.split}
    # A unit is what must stay together: an item when matching, an image when classifying.
    units: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if task == "match" and not entry.split:
            entry.split = item_split.get(entry.label, "")
        if not entry.split or (entry.split == "train" and lacking):
            units[entry.label if task == "match" else entry.path].append(entry)
    groups = defaultdict(list)
    for name, members in units.items():
        draw, split = name_hash(name, seed + 1) / 2**64, "train"
        left = draw
        for candidate, share in (lacking if members[0].split else shares).items():
            if 0 <= left < share:
                split = candidate
            left -= share
        for entry in members:
            entry.split = split
        if task == "classify":
            groups[members[0].label].append((draw, members))
        elif _can_be_matched(members):
            groups[""].append((draw, members))
    for drawn in groups.values():
        drawn.sort(key=lambda unit: unit[0])
        fewest = _FEWEST_ITEMS if task == "match" else 1
        _top_up([members for _, members in drawn], ["train", *lacking], fewest)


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


def _can_be_matched(members: list[Entry]) -> bool:
    return len({entry.variant or entry.content for entry in members}) > 1


def check_splits(entries: list[Entry], task: str) -> None:
    """Refuse data that cannot be trained on or scored."""
    for split in SPLITS:
        items = defaultdict(list)
        for entry in entries:
            if entry.split == split and entry.used:
                items[entry.label].append(entry)
        if task == "match":
            matchable = sum(map(_can_be_matched, items.values()))
            if not matchable or len(items) < _FEWEST_ITEMS:
                raise PipelineError(
                    f"images: too few items to split. {split} has {counted(len(items), 'item')}, "
                    f"{matchable} with two different photos, and each of train, val and test "
                    "needs 2. Add items, or use the task classify if the folders are classes."
                )
        elif len(items) < (2 if split == "train" else 1):
            raise PipelineError(
                f"images: too few images to split. {split} has {counted(len(items), 'class')}. "
                "Classifying needs two classes or more, with three different images each."
            )
