"""One reading from several tables and lists. Each adds images, or what it knows about them."""

import re
from collections import defaultdict
from pathlib import Path
from string import digits

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.columns import CATEGORIES, PRODUCTS, same_partition
from pipeline_alex.dataset.layouts.pairs import items_of_pairs
from pipeline_alex.dataset.layouts.places import split_named, words
from pipeline_alex.dataset.layouts.reading import LabelKind, Reading
from pipeline_alex.dataset.layouts.spellings import label_key, mend_labels
from pipeline_alex.dataset.layouts.table import Source
from pipeline_alex.dataset.question import Option, Question
from pipeline_alex.dataset.tags import united


def join(sources: list[Source], root: Path, kind: LabelKind) -> Reading:
    pairs = items_of_pairs([e for source in sources if source.is_pairs for e in source.entries])
    tables = sorted((s for s in sources if not s.is_pairs), key=lambda s: _precedence(s, kind))
    entries: list[Entry] = []
    known: dict[str, list[Entry]] = defaultdict(list)  # by file
    origins: dict[str, Source] = {}
    for source in tables:
        added = _merge(source, known, origins, root, kind)
        entries += added
        for entry in added if source is not tables[-1] else ():
            known[entry.file].append(entry)
            origins.setdefault(entry.file, source)
    if any(entry.label for entry in entries):  # pairs beside labels are a protocol for testing
        sources, pairs = [source for source in sources if not source.is_pairs], []
    names = [name for source in sources for name in source.files or [source.name]]
    if any(source.format == "label_files" for source in sources):
        what = "the label files"
    elif all(source.is_list for source in sources):
        what = "the list files"
    else:
        shop = next((source.shop for source in sources if source.shop), "")
        what = "the table of pairs" if pairs else f"the {shop} export" if shop else "the table"
    shown = [source.name for source in sources] if what == "the label files" else names
    listed = ", ".join(shown[:6]) + (f" and {len(shown) - 6} more" if len(shown) > 6 else "")
    reading = Reading(pairs or entries, f"{what} {listed}", names)
    reading.notes = mend_labels(entries, kind, listed)
    reading.details = [source.detail for source in sources[:6]]
    reading.folds = {file: fold for source in sources for file, fold in source.folds.items()}
    return reading


def _precedence(source: Source, kind: LabelKind) -> tuple[bool, bool, bool, bool]:
    """Labels of the wanted kind come first, and `train` before `trainval`."""
    is_named = bool(split_named(source.stem))
    return not source.has_labels, _is_other_kind(source, kind), _is_union(source), not is_named


def _is_other_kind(source: Source, kind: LabelKind) -> bool:
    return source.label_key in (CATEGORIES if kind == "item" else PRODUCTS)


def _is_union(source: Source) -> bool:
    found = words(source.stem)
    return "trainval" in found or {"train", "val"} <= set(found)


def _merge(
    source: Source,
    known: dict[str, list[Entry]],
    origins: dict[str, Source],
    root: Path,
    kind: LabelKind,
) -> list[Entry]:
    """Add what the source says of known files to their entries. Returns its other entries."""
    added = [entry for entry in source.entries if entry.file not in known]
    again = [entry for entry in source.entries if entry.file in known]
    if not again:
        return added
    earlier = origins[again[0].file]
    are_splits = all(split_named(each.stem) for each in (source, earlier))
    rivals = (
        []
        if _is_union(source)
        else [e for e in again if e.split and known[e.file][0].split not in ("", e.split)]
    )
    if are_splits and source.is_list == earlier.is_list:
        return source.entries  # a file in two splits is a leak, which the audit reports
    # A table called train.csv may list all that has labels, for another to split.
    overrules = bool(rivals) and split_named(earlier.stem) == "train" and not _is_numbered(source)
    if len(rivals) > len(again) / 4 and not overrules:
        raise _disagreement(root, earlier, source, known[rivals[0].file][0], rivals[0], "split")
    renamed = _renaming(source, earlier, [(known[e.file][0], e) for e in again], root, kind)
    for entry in added:
        entry.label = renamed.get(entry.label, entry.label)
    boxed = set()
    for entry in again:
        first = known[entry.file][0]
        if entry.box and entry.file in boxed:  # one more box of the same photo
            entry.label, entry.status, entry.reason = first.label, first.status, first.reason
            entry.split, entry.role, entry.scored = first.split, first.role, first.scored
            added.append(entry)
            continue
        boxed.add(entry.file)
        for each in known[entry.file]:
            each.split = (overrules and entry.split) or each.split or entry.split
            each.role, each.box = each.role or entry.role, each.box or entry.box
            each.variant, each.group = each.variant or entry.variant, each.group or entry.group
            if entry.label and kind == "tag":
                each.label_as(united(each.label, entry.label))
            elif entry.label and not each.label and not _is_other_kind(source, kind):
                each.label_as(renamed.get(entry.label, entry.label))
            other = {source.label_key: entry.label} if source.label_key and not renamed else {}
            each.columns = {**other, **entry.columns, **each.columns}
    return added


def _is_numbered(source: Source) -> bool:
    return source.stem[-1:].isdigit()


def _renaming(
    source: Source, earlier: Source, both: list[tuple[Entry, Entry]], root: Path, kind: LabelKind
) -> dict[str, str]:
    """The earlier labels for the source's own. Empty if they are labels of another kind."""
    both = [
        (old, new) for old, new in both if old.label and new.label and not (old.box and new.box)
    ]
    if kind == "tag" or _is_other_kind(source, kind) != _is_other_kind(earlier, kind):
        return {}
    olds, news = ([label_key(pair[side].label) for pair in both] for side in (0, 1))
    if olds != news and (set(olds) == set(news) or not same_partition(olds, news)):
        old, new = next(pair for pair, a, b in zip(both, olds, news, strict=True) if a != b)
        raise _disagreement(root, earlier, source, old, new, "label")
    return {new.label: old.label for old, new in both} or {"": ""}


def _disagreement(
    root: Path, first: Source, second: Source, old: Entry, new: Entry, fact: str
) -> Question:
    lines = [
        f"\n  {source.name} gives {entry.file} the {fact} {getattr(entry, fact)}"
        for source, entry in ((first, old), (second, new))
    ]
    # `train1.txt` goes with `test1.txt`.
    patterns = [
        re.sub(r"[^/]*?(\d+\.\w+)$", r"*\1", s.name)
        if split_named(s.stem.rstrip(digits))
        else s.name
        for s in (first, second)
    ]
    return Question(
        f"{root} has several tables of images, which disagree:{''.join(lines)}\nOnly one is read.",
        [Option("index.table", pattern) for pattern in sorted(patterns)],
    )
