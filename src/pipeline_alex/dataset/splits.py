"""Settling train, val and test. A split follows from a name and the seed, so it stays put."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Protocol

import xxhash

from pipeline_alex.dataset.corrections import SAMPLE, Corrected
from pipeline_alex.dataset.entry import CONFIRMED, SPLITS, Entry
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed, counted

MANY = 0.2  # of the images. Fewer without a label are strays, and nothing is learnt from them.
_FEWEST = 8


class Splitting(Protocol):
    """What a task says about splits."""

    fewest_units: int  # of each stratum, in each split

    def split_key(self, entry: Entry) -> str:
        """Entries with one key are a unit, and stay together."""

    def strata(self, unit: list[Entry]) -> Iterable[str]:
        """The kinds that this unit is of. Each split should get some of each kind."""

    def amended(self, label: str, answer: str) -> str:
        """An image's label, or "", after a reviewer's answer."""

    def check_start(self, names: Collection[str]) -> None:
        """Refuse to start from so few labels and class names."""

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
    keys = _unit_names(entries, task)
    given_split = {
        key: entry.split for key, entry in zip(keys, entries, strict=True) if entry.split
    }
    units: dict[str, list[Entry]] = defaultdict(list)
    for key, entry in zip(keys, entries, strict=True):
        entry.split = entry.split or given_split.get(key, "")
        if not entry.split or (entry.split == "train" and lacking):
            units[key].append(entry)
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
        for stratum in task.strata(members):
            strata[stratum].append((draw, members))
    needed: set[int] = set()
    for _, drawn in sorted(strata.items(), key=lambda item: (len(item[1]), item[0])):
        drawn.sort(key=lambda unit: unit[0])
        _top_up([members for _, members in drawn], ["train", *lacking], task.fewest_units, needed)


def place_answered(
    entries: list[Entry], done: Corrected, task: Splitting, val: float, seed: int
) -> None:
    """A model chose what review asked, so only the answers that chance chose may be scored."""
    if not (done.first_labelled or done.moved):
        return
    used, answered = [e for e in entries if e.used], done.first_labelled.keys() | done.moved
    units = defaultdict(list)
    for name, entry in zip(_unit_names(used, task), used, strict=True):
        units[name].append(entry)
    is_mostly_labelled = len(used) > sum(entry.is_unlabelled for entry in entries)
    for name, members in units.items():
        asked = [entry for entry in members if entry.path in answered]
        actions = {entry.path: done.first_labelled.get(entry.path) for entry in asked}
        others = [e.split for e in members if e.path not in answered]
        others += [entry.split for entry in asked if not actions[entry.path]]
        to_val = is_mostly_labelled and name_hash(name, seed + 1) / 2**64 < val
        own = "test" if SAMPLE in actions.values() else "val" if to_val else "train"
        for entry in asked:
            entry.split = others[0] if others else own
            if entry.split == "test" and actions[entry.path] != SAMPLE:
                entry.scored, entry.reason = False, "a model proposed its label"


def _unit_names(entries: list[Entry], task: Splitting) -> list[str]:
    """Units that share a group are one, named after the first of its groups."""
    keys = [task.split_key(entry) for entry in entries]
    groups_of, keys_of = defaultdict(list), defaultdict(list)
    for key, entry in zip(keys, entries, strict=True):
        if entry.group:
            groups_of[key].append(entry.group)
            keys_of[entry.group].append(key)
    names: dict[str, str] = {}
    for first in sorted(keys_of):
        waiting = [first]
        while waiting:
            for key in keys_of.pop(waiting.pop(), ()):
                names[key] = first
                waiting += groups_of.pop(key, ())
    return [names.get(key, key) for key in keys]


def _top_up(units: list[list[Entry]], splits: list[str], fewest: int, needed: set[int]) -> None:
    """Move as few units as it takes to give each split some, train first.

    `needed` gathers the ids of the units that a rarer stratum needs where they are.
    """
    counts = Counter(members[0].split for members in units)
    for rank, split in enumerate(splits):
        while counts[split] < fewest:
            free = {unit[0].split: unit for unit in reversed(units) if id(unit) not in needed}
            spare = [s for s in splits if s in free and counts[s] > fewest] or [
                s for s in splits[rank + 1 :] if s in free
            ]
            if not spare:
                break
            donor = max(spare, key=counts.__getitem__)
            for entry in free[donor]:
                entry.split = split
            counts.update({split: 1, donor: -1})
    for split in splits:
        here = [id(unit) for unit in units if unit[0].split == split]
        needed.update(sorted(here, key=lambda unit: unit not in needed)[:fewest])


def check_splits(entries: list[Entry], task: Splitting, classes: Iterable[str] = ()) -> list[str]:
    """Refuse splits with too few labels, or return them if labelling is still under way."""
    images = [entry for entry in entries if entry.used or entry.is_unlabelled]
    ungiven = sum(entry.is_unlabelled or entry.source == CONFIRMED for entry in images)
    lacking = []
    for split in SPLITS:
        by_label = defaultdict(list)
        for entry in entries:
            if entry.split == split and entry.used:
                by_label[entry.label].append(entry)
        try:
            _check_not_all_copies([entry for entry in entries if entry.split == split], entries)
            task.check_split(split, by_label)
        except PipelineError:
            if ungiven <= MANY * len(images):
                raise
            lacking.append(split)
    if lacking:
        task.check_start({*classes, *(e.label for e in images if e.used and e.split != "test")})
        if (count := sum(not entry.used or entry.split != "test" for entry in images)) < _FEWEST:
            raise PipelineError(
                f"images: {counted(count, 'image')}, many with no label, are too few to learn "
                f"from. Give {_FEWEST} or more."
            )
    return lacking


def _check_not_all_copies(members: list[Entry], entries: list[Entry]) -> None:
    copies = [entry for entry in members if entry.status == "duplicate"]
    if not copies or any(entry.used for entry in members):
        return
    trained = {entry.content for entry in entries if entry.used and entry.split == "train"}
    if all(entry.content in trained for entry in copies):
        split = copies[0].split
        raise PipelineError(
            f"images: every {split} image is a copy of a training image, so there is nothing to "
            f"score. {copies[0].path} is the {copies[0].reason}. Give other {split} images, or "
            "none, to have some carved out of train."
        )
