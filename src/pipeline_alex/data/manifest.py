"""Joining the batches' records into `contents.json` and `manifest.csv`."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pipeline_alex.data import packed
from pipeline_alex.data.batching import Batch
from pipeline_alex.data.decode import Framing
from pipeline_alex.data.entry import SPLITS, Entry
from pipeline_alex.data.packing import Record
from pipeline_alex.files import write_csv

_COLUMNS = ("path", "label", "split", "status", "reason", "scored", "variant", "role")


def label_order(name: str) -> tuple[int, int, str]:
    """Numeric names first and by value, so that the labels 0 to 999 keep their numbers."""
    return (0, int(name), name) if re.fullmatch(r"[0-9]{1,18}", name) else (1, 0, name)


def describe_contents(
    batches: list[tuple[Batch, Record]], task: str, framing: Framing
) -> tuple[dict[str, Any], list[Entry]]:
    """The value of `contents.json`, and the packed entries in its order."""
    splits, ordered = {}, []
    labels = {entry.label for batch, _ in batches for entry in batch.entries if entry.used}
    numbers = {name: number for number, name in enumerate(sorted(labels, key=label_order))}
    for split in SPLITS:
        names: dict[str, str] = {}
        files: list[str] = []
        entries, file_numbers, rows = [], [], []
        for batch, record in batches:
            if batch.split != split or not record.sizes:
                continue
            places: dict[int, tuple[int, int]] = {}
            for side, shown in enumerate(record.rows):
                for row, place in enumerate(shown):
                    places.setdefault(place, (len(files) + side, row))  # not a repeat's row
            members = batch.entries
            for place in sorted(places):
                entries.append(members[place])
                file_numbers.append(places[place][0])
                rows.append(places[place][1])
            names[batch.name] = record.pixels
            files += record.sizes
        first: dict[tuple[str, str], int] = {}
        splits[split] = {
            "batches": names,
            "files": files,
            "file": file_numbers,
            "row": rows,
            "path": [entry.path for entry in entries],
            "label": [numbers[entry.label] for entry in entries],
            "variant": [
                first.setdefault((entry.label, entry.variant), index) if entry.variant else index
                for index, entry in enumerate(entries)
            ],
            "role": [entry.role for entry in entries],
            "scored": [True] * len(entries),
        }
        ordered += entries
    contents = {"format": packed.FORMAT, "task": task, "framing": asdict(framing)}
    return contents | {"names": list(numbers), "splits": splits}, ordered


def write_manifest(path: Path, entries: list[Entry]) -> None:
    rows = (
        (e.path, e.label, e.split, e.status, e.reason, str(e.scored).lower(), e.variant, e.role)
        for e in entries
    )
    write_csv(path, _COLUMNS, rows)
