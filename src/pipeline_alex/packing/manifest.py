"""Joining the batches' records into `contents.json` and `manifest.csv`."""

import re
from collections.abc import Iterable
from pathlib import Path

from pipeline_alex.dataset.entry import GALLERY, QUERY, SPLITS, UNLABELLED, Entry
from pipeline_alex.dataset.other_columns import column_names
from pipeline_alex.files import write_csv
from pipeline_alex.images.decode import Framing
from pipeline_alex.packing.batching import Batch
from pipeline_alex.packing.packed import FORMAT, NO_LABEL, Contents, SplitContents
from pipeline_alex.packing.record import BatchRecord

Finished = list[tuple[Batch, BatchRecord]]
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
    names = sorted({*classes, *(e.label for e in packed_entries(batches))}, key=label_order)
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
                first_shown.setdefault(place, (len(files) + side, row))  # not a repeat's row
        places += (first_shown[place] for place in sorted(first_shown))
        files += record.sizes
    entries = [e for batch, _ in batches for e in batch.entries if e.used or e.is_unlabelled]
    first: dict[tuple[str, str], int] = {}
    return SplitContents(
        batches={batch.name: record.pixels for batch, record in batches},
        files=files,
        file=[file for file, _ in places],
        row=[row for _, row in places],
        path=[entry.path for entry in entries],
        label=[label_numbers[entry.label] for entry in entries],
        variant=[
            first.setdefault((entry.label, entry.variant), index) if entry.variant else index
            for index, entry in enumerate(entries)
        ],
        role=[_SIDES.get(entry.role, entry.role) for entry in entries],
        directed=_SIDES.keys() <= {entry.role for entry in entries},
        scored=[entry.scored for entry in entries],
        group=group_numbers(entries)
        if any(e.group not in ("", e.label) for e in entries)
        else None,
    )


def group_numbers(entries: list[Entry]) -> list[int]:
    first: dict[str, int] = {}
    return [
        first.setdefault(e.group, index) if e.group else index for index, e in enumerate(entries)
    ]


def write_manifest(path: Path, entries: list[Entry]) -> None:
    """The label's source, the box and the table's other columns follow, where there are any."""
    has_boxes, others = any(entry.box for entry in entries), column_names(entries)
    has_sources = any(entry.source or entry.is_unlabelled for entry in entries)
    own = _COLUMNS + ("source",) * has_sources + ("box",) * has_boxes
    rows = (
        (e.path, e.label, e.split, e.status, e.reason, str(e.scored).lower(), e.variant, e.role)
        + (_source(e),) * has_sources
        + (e.box_text,) * has_boxes
        + tuple(e.columns.get(name, "") for name in others)
        for e in entries
    )
    write_csv(path, [*own, *(f"table_{n}" if n.lower() in own else n for n in others)], rows)


def _source(entry: Entry) -> str:
    """A model's label stays in proposals.csv, where nothing can take it for a person's."""
    return "model-labelled" if entry.is_unlabelled else entry.source or "given" * bool(entry.label)
