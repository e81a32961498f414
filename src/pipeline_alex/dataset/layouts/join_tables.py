"""Joining several tables and lists by image. Each adds new images, or facts about known ones."""

import re
from collections import defaultdict
from pathlib import Path
from string import digits

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.cell_values import label_key
from pipeline_alex.dataset.layouts.columns import same_partition
from pipeline_alex.dataset.layouts.label_cleaning import clean_labels
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.pairs import items_of_pairs
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.dataset.layouts.path_info import split_named, words
from pipeline_alex.dataset.layouts.table_reader import TableSource
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.dataset.tags import merge_tags


def join_tables(sources: list[TableSource], root: Path, schema: LabelSchema) -> ParsedLayout:
    pairs = items_of_pairs([e for source in sources if source.is_pairs for e in source.entries])
    tables = sorted((s for s in sources if not s.is_pairs), key=lambda s: _precedence(s, schema))
    entries: list[Entry] = []
    known: dict[str, list[Entry]] = defaultdict(list)  # by file
    origins: dict[str, TableSource] = {}  # the first table that named each file
    for source in tables:
        added = _merge(source, known, origins, root, schema)
        entries += added
        if source is not tables[-1]:
            for entry in added:
                known[entry.file].append(entry)
                origins.setdefault(entry.file, source)
    if any(entry.label for entry in entries):  # pairs beside labels are a protocol for testing
        sources, pairs = [source for source in sources if not source.is_pairs], []

    files = [name for source in sources for name in source.files or [source.name]]
    has_label_files = any(source.format == "label_files" for source in sources)
    shown = [source.name for source in sources] if has_label_files else files
    names = ", ".join(shown[:6]) + (f" and {len(shown) - 6} more" if len(shown) > 6 else "")
    what = "the label files" if has_label_files else _description(sources, bool(pairs))
    return ParsedLayout(
        entries=pairs or entries,
        description=f"{what} {names}",
        read=files,
        notes=clean_labels(entries, schema, names),
        details=[source.detail for source in sources[:6]],
        folds={file: fold for source in sources for file, fold in source.folds.items()},
    )


def _description(sources: list[TableSource], has_pairs: bool) -> str:
    if all(source.is_list for source in sources):
        return "the list files"
    if has_pairs:
        return "the table of pairs"
    shop = next((source.shop for source in sources if source.shop), "")
    return f"the {shop} export" if shop else "the table"


def _precedence(source: TableSource, schema: LabelSchema) -> tuple[bool, bool, bool, bool]:
    """Labels of the wanted kind come first, and `train` before `trainval`."""
    is_named = bool(split_named(source.stem))
    return (
        not source.has_labels,
        _has_fallback_labels(source, schema),
        _is_trainval(source),
        not is_named,
    )


def _has_fallback_labels(source: TableSource, schema: LabelSchema) -> bool:
    return source.label_key in schema.fallback_headers


def _is_trainval(source: TableSource) -> bool:
    found = words(source.stem)
    return "trainval" in found or {"train", "val"} <= set(found)


def _merge(
    source: TableSource,
    known: dict[str, list[Entry]],
    origins: dict[str, TableSource],
    root: Path,
    schema: LabelSchema,
) -> list[Entry]:
    """Add what the source says of known files to their entries. Returns its other entries."""
    added = [entry for entry in source.entries if entry.file not in known]
    repeated = [entry for entry in source.entries if entry.file in known]
    if not repeated:
        return added
    earlier = origins[repeated[0].file]
    are_splits = all(split_named(existing.stem) for existing in (source, earlier))
    conflicts = []  # whose split differs from the one that they already have
    if not _is_trainval(source):
        conflicts = [e for e in repeated if e.split and known[e.file][0].split not in ("", e.split)]
    if are_splits and source.is_list == earlier.is_list:
        return source.entries  # a file in two splits is a leak, which the audit reports
    # A table called train.csv may list all that has labels, for another to split.
    overrules = (
        bool(conflicts) and split_named(earlier.stem) == "train" and not _is_numbered(source)
    )
    if len(conflicts) > len(repeated) / 4 and not overrules:
        raise _disagreement(
            root, earlier, source, known[conflicts[0].file][0], conflicts[0], "split"
        )
    renamed = _renaming(source, earlier, [(known[e.file][0], e) for e in repeated], root, schema)
    for entry in added:
        entry.label = renamed.get(entry.label, entry.label)
    boxed = set()
    for entry in repeated:
        first = known[entry.file][0]
        if entry.box and entry.file in boxed:  # one more box of the same photo
            entry.label, entry.status, entry.reason = first.label, first.status, first.reason
            entry.split, entry.role, entry.scored = first.split, first.role, first.scored
            added.append(entry)
            continue
        boxed.add(entry.file)
        for existing in known[entry.file]:
            if entry.split and (overrules or not existing.split):
                existing.split = entry.split
            existing.role, existing.box = existing.role or entry.role, existing.box or entry.box
            existing.variant, existing.group = (
                existing.variant or entry.variant,
                existing.group or entry.group,
            )
            if entry.label and schema.is_multi_label:
                existing.label_as(merge_tags(existing.label, entry.label))
            elif entry.label and not existing.label and not _has_fallback_labels(source, schema):
                existing.label_as(renamed.get(entry.label, entry.label))
            as_column = {source.label_key: entry.label} if source.label_key and not renamed else {}
            existing.columns = {**as_column, **entry.columns, **existing.columns}
    return added


def _is_numbered(source: TableSource) -> bool:
    return source.stem[-1:].isdigit()


def _renaming(
    source: TableSource,
    earlier: TableSource,
    both: list[tuple[Entry, Entry]],
    root: Path,
    schema: LabelSchema,
) -> dict[str, str]:
    """Maps the source's labels to the earlier table's, as `0` to `hat`.

    It is empty only if the two are not comparable: tags, or classes beside products.
    """
    both = [
        (old, new) for old, new in both if old.label and new.label and not (old.box and new.box)
    ]
    is_same_kind = _has_fallback_labels(source, schema) == _has_fallback_labels(earlier, schema)
    if schema.is_multi_label or not is_same_kind:
        return {}
    olds = [label_key(old.label) for old, _ in both]
    news = [label_key(new.label) for _, new in both]
    if olds != news and (set(olds) == set(news) or not same_partition(olds, news)):
        old, new = next(pair for pair, a, b in zip(both, olds, news, strict=True) if a != b)
        raise _disagreement(root, earlier, source, old, new, "label")
    return {"": ""} | {new.label: old.label for old, new in both}


def _disagreement(
    root: Path, first: TableSource, second: TableSource, old: Entry, new: Entry, fact: str
) -> SettingQuestion:
    lines = [
        f"\n  {source.name} gives {entry.file} the {fact} {getattr(entry, fact)}"
        for source, entry in ((first, old), (second, new))
    ]
    patterns = [_protocol_pattern(first), _protocol_pattern(second)]
    return SettingQuestion(
        f"{root} has several tables of images, which disagree:{''.join(lines)}\nOnly one is read.",
        [SettingOption("index.table", pattern) for pattern in sorted(patterns)],
    )


def _protocol_pattern(source: TableSource) -> str:
    """`*1.txt` for `train1.txt`, which goes with `test1.txt`."""
    if split_named(source.stem.rstrip(digits)):
        return re.sub(r"[^/]*?(\d+\.\w+)$", r"*\1", source.name)
    return source.name
