"""Joining the batches' records into `contents.json` and `manifest.csv`."""

import re
from collections.abc import Iterable
from pathlib import Path

from pipeline_alex.dataset.entry import GALLERY, MODEL_LABELLED, QUERY, SPLITS, UNLABELLED, Entry
from pipeline_alex.dataset.other_columns import column_names
from pipeline_alex.files import write_csv
from pipeline_alex.images.decode import Framing
from pipeline_alex.packing.batching import PlannedBatch
from pipeline_alex.packing.packed import FORMAT, NO_LABEL, Contents, SplitContents
from pipeline_alex.packing.record import BatchRecord

Finished = list[tuple[PlannedBatch, BatchRecord]]
MANIFEST = "manifest.csv"
_COLUMNS = ("path", "label", "split", "status", "reason", "scored", "variant", "role")
_SIDES = {QUERY: "A", GALLERY: "B"}


def label_order(name: str) -> tuple[int, int, str]:
    """Numeric names first and by value, so that the labels 0 to 999 keep their numbers."""
    return (0, int(name), name) if re.fullmatch(r"[0-9]{1,18}", name) else (1, 0, name)


def packed_entries(batches: Finished) -> list[Entry]:
    """In the order of `contents.json`."""
    return [entry for batch, _ in batches for entry in batch.entries if entry.used]


def describe_contents(
    batches: Finished, task: str, framing: Framing, classes: Iterable[str] = ()
) -> Contents:
    labels = {entry.packed_label for entry in packed_entries(batches)}
    names = sorted({*classes, *labels}, key=label_order)
    numbers = {name: number for number, name in enumerate(names)}
    splits = {
        split: _describe_split(
            [(b, r) for b, r in batches if b.split == split and r.sizes], numbers
        )
        for split in SPLITS
    }
    return Contents(format=FORMAT, task=task, framing=framing, names=names, splits=splits)


def describe_unlabelled(batches: Finished) -> SplitContents:
    own = [(batch, record) for batch, record in batches if batch.split == UNLABELLED]
    return _describe_split([(b, r) for b, r in own if r.sizes], {"": NO_LABEL})


def _describe_split(batches: Finished, label_numbers: dict[str, int]) -> SplitContents:
    files: list[str] = []
    places: list[tuple[int, int]] = []  # each image's file and row
    for _, record in batches:
        first_shown: dict[int, tuple[int, int]] = {}
        for side, shown in enumerate(record.rows):
            for row, place in enumerate(shown):
                first_shown.setdefault(place, (len(files) + side, row))  # if it is repeated
        places += (first_shown[place] for place in sorted(first_shown))
        files += record.sizes
    entries = [e for batch, _ in batches for e in batch.entries if e.used or e.is_unlabelled]
    has_groups = any(entry.group not in ("", entry.label) for entry in entries)
    first: dict[tuple[str, str], int] = {}  # a variant's number is that of its first image
    return SplitContents(
        batches={batch.name: record.pixels for batch, record in batches},
        files=files,
        file=[file for file, _ in places],
        row=[row for _, row in places],
        path=[entry.path for entry in entries],
        label=[label_numbers[entry.packed_label] for entry in entries],
        variant=[
            first.setdefault((e.packed_label, e.variant), index) if e.variant else index
            for index, e in enumerate(entries)
        ],
        role=[_SIDES.get(entry.role, entry.role) for entry in entries],
        directed=_SIDES.keys() <= {entry.role for entry in entries},
        scored=[entry.scored for entry in entries],
        group=group_numbers(entries) if has_groups else None,
    )


def group_numbers(entries: list[Entry]) -> list[int]:
    first: dict[str, int] = {}
    return [
        first.setdefault(e.group, index) if e.group else index for index, e in enumerate(entries)
    ]


def write_manifest(path: Path, entries: list[Entry]) -> None:
    """The label's source, the box and the table's other columns follow, where there are any."""
    has_sources = any(entry.source or entry.is_unlabelled for entry in entries)
    has_boxes = any(entry.box for entry in entries)
    header = list(_COLUMNS)
    if has_sources:
        header.append("source")
    if has_boxes:
        header.append("box")
    others = column_names(entries)
    header += [f"table_{name}" if name.lower() in header else name for name in others]

    def row(entry: Entry) -> list[str]:
        cells = [entry.path, entry.label, entry.split, entry.status, entry.reason]
        cells += [str(entry.scored).lower(), entry.variant, entry.role]
        if has_sources:
            cells.append(_source(entry))
        if has_boxes:
            cells.append(entry.box_text)
        return cells + [entry.columns.get(name, "") for name in others]

    write_csv(path, header, map(row, entries))


def _source(entry: Entry) -> str:
    """An unlabelled image's proposal is in proposals.csv, where nothing takes it for a label."""
    if entry.is_unlabelled:
        return MODEL_LABELLED
    return entry.source or ("given" if entry.label else "")
