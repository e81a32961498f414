"""Assigning train, val and test. A photo keeps its split, and a new one is hashed into one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import xxhash

from pipeline_alex.console import log
from pipeline_alex.dataset.apply_corrections import CorrectionResult
from pipeline_alex.dataset.corrections import SAMPLE, LabelEditing
from pipeline_alex.dataset.entry import MODEL_LABELLED, QUERY, SPLITS, Entry, first_split
from pipeline_alex.dataset.history import Draw, History
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed, counted

SCORED_AS_BEFORE = "scored as it was before review"
MANY = 0.2  # of the images. Fewer without a label are strays, and nothing is learnt from them.
_FEWEST = 8


class Splitting(LabelEditing, Protocol):
    """What a task says about splits."""

    fewest_units: int  # of each stratum, in each split

    def split_key(self, entry: Entry) -> str:
        """Entries with one key are a unit, and stay together."""

    def strata(self, unit: list[Entry]) -> Iterable[str]:
        """The kinds that this unit is of. Each split should get some of each kind."""

    def check_start(self, names: Collection[str]) -> None:
        """Refuse to start from so few labels and class names."""

    def check_split(self, split: str, by_label: Mapping[str, list[Entry]]) -> None:
        """Refuse a split that cannot be trained on or scored."""


def name_hash(name: str, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(composed(name).encode(errors="surrogateescape"), seed)


@dataclass(eq=False)
class _Unit:
    """Images that share a split: an item, a group, or one alone."""

    members: list[Entry]  # whose label came with the data
    answered: list[Entry]  # that have their first label from review
    draw: float  # a hash of its name, from 0 to 1
    earlier: str = ""  # the split that it had
    split: str = ""


def assign_splits(
    entries: list[Entry],
    task: Splitting,
    draw: Draw,
    history: History | None = None,
    corrected: CorrectionResult | None = None,
) -> list[str]:
    """Split what has no split, and carve any split that the source lacks out of its train.

    Returns notes, where a given split could not be kept.
    """
    corrected = corrected or CorrectionResult()
    units = _units([entry for entry in entries if entry.used], task, draw.seed, corrected)
    _recall_splits(units, task, history or History(), draw)
    labelled = [unit for unit in units.values() if unit.members]
    if corrected.moved:
        for unit in labelled:
            _join_given_split(unit.members, corrected.moved)
    notes = _drop_leaking_splits(labelled, task)
    given = {entry.split for unit in labelled for entry in unit.members}
    shares = {"val": draw.val, "test": draw.test}
    lacking = {split: share for split, share in shares.items() if split not in given}
    free = []
    for unit in labelled:
        given_split = first_split(entry.split for entry in unit.members)
        unit.split = given_split
        if given_split in ("", "train"):
            choices = lacking if given_split else shares
            is_kept = unit.earlier in ("train", *choices)
            unit.split = unit.earlier if is_kept else _drawn(unit.draw, choices)
            free.append(unit)
    fixed = {unit for unit in free if unit.split == unit.earlier}
    _stratify(free, task, ["train", *lacking], fixed)
    if fixed:
        _refill(free, task, lacking)
    for unit in labelled:
        for entry in unit.members:
            if entry.split in ("", "train"):
                entry.split = unit.split
    _place_answered(list(units.values()), entries, corrected, draw.val)
    _keep_answers_unscored(entries, corrected, draw.by)
    for unit in units.values():
        _keep_leaks_unscored([*unit.members, *unit.answered], draw.by)
    return notes


def _units(
    used: list[Entry], task: Splitting, seed: int, corrected: CorrectionResult
) -> dict[str, _Unit]:
    units: dict[str, _Unit] = {}
    for name, entry in zip(_unit_names(used, task), used, strict=True):
        if name not in units:
            units[name] = _Unit([], [], name_hash(name, seed + 1) / 2**64)
        unit = units[name]
        (unit.answered if entry.path in corrected.first_labelled else unit.members).append(entry)
    return units


def _recall_splits(units: dict[str, _Unit], task: Splitting, history: History, draw: Draw) -> None:
    """By content. A unit whose photos are all new takes the split of the last with its name."""
    if draw not in history.draws:
        return
    number, by_name = history.number_of(draw), dict[str, str]()
    for seen in sorted(history.files, key=lambda seen: seen.is_present):
        if split := seen.splits.get(number):
            by_name[seen.group or task.split_key(Entry(seen.path, seen.label or ""))] = split
    photos = [{e.photo for e in (*unit.members, *unit.answered)} for unit in units.values()]
    owners = Counter(photo for own in photos for photo in own)
    for name, unit in units.items():
        own_splits, shared_splits = [], []
        for entry in (*unit.members, *unit.answered):
            files = history.by_photo.get(entry.photo, ())
            split = first_split(seen.splits.get(number, "") for seen in files)
            if owners[entry.photo] == 1:
                own_splits.append(split)
            elif same := history.same_file(entry):
                own_splits.append(same.splits.get(number, ""))
            else:  # a picture that several products share says little of any one of them
                shared_splits.append(split)
        unit.earlier = first_split(own_splits) or first_split(shared_splits)
        unit.earlier = unit.earlier or by_name.get(name, "")


def _drawn(draw: float, shares: Mapping[str, float]) -> str:
    for split, share in shares.items():
        if draw < share:
            return split
        draw -= share
    return "train"


def _join_given_split(members: list[Entry], moved: Collection[str]) -> None:
    """A photo that review moved to another item joins that item's split, unless that is test."""
    split = first_split(entry.split for entry in members if entry.path not in moved)
    for entry in members:
        if entry.path in moved and split in ("train", "val"):
            entry.split = split


def _drop_leaking_splits(units: list[_Unit], task: Splitting) -> list[str]:
    """A given split that is left with nothing to score, once its leaks are out, is carved anew."""
    notes = []
    for split in ("val", "test"):
        leaking: list[Entry] = []
        clean: list[Entry] = []
        for unit in units:
            if members := [entry for entry in unit.members if entry.split == split]:
                is_clean = first_split(entry.split for entry in unit.members) == split
                (clean if is_clean else leaking).extend(members)
        has_queries = any(entry.role == QUERY for entry in leaking)
        if leaking and not has_queries and not is_usable(clean, split, task):
            notes.append(
                f"The given {split} split is not used, since its photos or products are in another "
                "split too, and would inflate the score. A new one is carved out of train."
            )
            for entry in (*leaking, *clean):
                entry.split = "train"
    return notes


def _refill(units: list[_Unit], task: Splitting, lacking: Mapping[str, float]) -> None:
    """Moves units out of train where deletions or merges have left a split too small to score."""

    def unusable() -> set[str]:
        members = {
            split: [entry for unit in units if unit.split == split for entry in unit.members]
            for split in ("train", *lacking)
        }
        return {split for split, own in members.items() if not is_usable(own, split, task)}

    if not (before := unusable()):
        return
    kept = [unit.split for unit in units]
    for unit in units:
        if unit.split == "train" and (split := _drawn(unit.draw, lacking)) not in kept:
            unit.split = split
    _stratify(units, task, ["train", *lacking], fixed=set())
    if mended := before - unusable():
        names = " and ".join(split for split in SPLITS if split in mended)
        log.warning(f"too little was left in {names}, so some photos have changed their split")
        return
    for unit, split in zip(units, kept, strict=True):
        unit.split = split


def _stratify(units: list[_Unit], task: Splitting, splits: list[str], fixed: set[_Unit]) -> None:
    """Stratifies the splits: each gets some units of every stratum. The rarest go first."""
    strata = defaultdict(list)
    for unit in units:
        for stratum in task.strata(unit.members):
            strata[stratum].append(unit)
    fixed = set(fixed)
    for _, members in sorted(strata.items(), key=lambda item: (len(item[1]), item[0])):
        _top_up(sorted(members, key=lambda unit: unit.draw), splits, task.fewest_units, fixed)


def _top_up(units: list[_Unit], splits: list[str], fewest: int, fixed: set[_Unit]) -> None:
    """Move as few units as it takes to give each split some, train first.

    `fixed` gains the units that this stratum needs where they are, so no commoner one moves them.
    """
    counts = Counter(unit.split for unit in units)
    for rank, split in enumerate(splits):
        while counts[split] < fewest:
            free = {unit.split: unit for unit in reversed(units) if unit not in fixed}
            with_surplus = [s for s in splits if s in free and counts[s] > fewest]
            less_important = [s for s in splits[rank + 1 :] if s in free]
            spare = with_surplus or less_important
            if not spare:
                break
            donor = max(spare, key=counts.__getitem__)
            free[donor].split = split
            counts.update({split: 1, donor: -1})
    for split in splits:
        here = [unit for unit in units if unit.split == split]
        fixed.update(sorted(here, key=lambda unit: unit not in fixed)[:fewest])


def _place_answered(
    units: list[_Unit], entries: list[Entry], corrected: CorrectionResult, val: float
) -> None:
    """Gives splits to the images that review labelled. Only random samples count in test."""
    if not (corrected.first_labelled or corrected.moved):
        return
    labelled = sum(entry.used for entry in entries)
    is_mostly_labelled = labelled > sum(entry.is_unlabelled for entry in entries)
    # The first answers all go to train. Once there are enough, val takes its share of them, once.
    in_val = sum((unit.split or unit.earlier) == "val" for unit in units)
    has_answers_in_val = any(unit.earlier == "val" for unit in units if not unit.members)
    is_val_due = in_val < val * len(units) / 2 and not has_answers_in_val
    for unit in units:
        actions = {corrected.first_labelled[entry.path] for entry in unit.answered}
        to_val = is_mostly_labelled and unit.draw < val
        if unit.members:
            split = unit.split
        elif unit.earlier and not (unit.earlier == "train" and to_val and is_val_due):
            split = unit.earlier
        elif SAMPLE in actions and not unit.earlier:
            split = "test"
        else:
            split = "val" if to_val else "train"
        for entry in unit.answered:
            entry.split = split


def _keep_answers_unscored(entries: list[Entry], corrected: CorrectionResult, by: str) -> None:
    """A test image is scored against the label that it had before a model questioned it.

    Only the labels that a model disagrees with are mended. So scoring the mended label would
    flatter the model, and so would leaving the image out.
    """
    for entry in entries:
        if not (entry.used and entry.split == "test"):
            continue
        is_proposed = corrected.first_labelled.get(entry.path) not in (None, SAMPLE)
        before = corrected.unreviewed.get(entry.path) or entry.label
        # A photo is packed in pairs with its item, so it cannot be scored as another's.
        if is_proposed or (by == "item" and entry.path in corrected.moved):
            entry.scored = False
            if entry.source != MODEL_LABELLED:
                entry.reason = "its label was chosen in review, with a model's suggestions in sight"
        elif by != "item" and before != entry.label:
            entry.unreviewed_label, entry.reason = before, SCORED_AS_BEFORE


def _keep_leaks_unscored(members: Sequence[Entry], by: str) -> None:
    """Given splits may cut through a product. Its photos then count in the first of them only."""
    if len(members) > 1:
        first = first_split(entry.split for entry in members)
        for entry in members:
            if entry.split != first:
                noun = "item" if by == "item" else "group"
                entry.scored, entry.reason = False, f"its {noun} is in {first} too"


def is_usable(members: Iterable[Entry], split: str, task: Splitting) -> bool:
    """Whether these images are enough to train on, or to score."""
    try:
        task.check_split(split, _by_label(members))
    except PipelineError:
        return False
    return True


def _by_label(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    by_label = defaultdict(list)
    for entry in entries:
        by_label[entry.label].append(entry)
    return by_label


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


def check_splits(entries: list[Entry], task: Splitting, classes: Iterable[str] = ()) -> list[str]:
    """Refuse splits with too few labels, or return them if labelling is still under way."""
    images = [entry for entry in entries if entry.used or entry.is_unlabelled]
    ungiven = sum(entry.is_unlabelled or bool(entry.source) for entry in images)
    lacking = []
    for split in SPLITS:
        members = [entry for entry in entries if entry.split == split]
        try:
            _check_not_all_copies(members, entries)
            task.check_split(split, _by_label(entry for entry in members if entry.used))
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
