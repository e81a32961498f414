"""A table of A,B pairs, and the items that they form."""

from collections import defaultdict

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.columns import ColumnMap, is_true
from pipeline_alex.dataset.layouts.finder import ImageFinder, is_url
from pipeline_alex.dataset.layouts.path_info import PathInfo
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed


def read_pairs(
    columns: ColumnMap, infos: list[PathInfo], finder: ImageFinder, base: str
) -> list[Entry]:
    """A and then B, for each row that its label does not mark as a mismatch."""
    pair, matches = columns.all("a") + columns.all("b"), columns.one("label")
    found = finder.find_all(((cell, "") for column in pair for cell in column.values), base)
    sides = []
    for row, info in enumerate(infos):
        for column, role in zip(pair, "AB", strict=True):
            if not (cell := column.values[row]):
                raise PipelineError(
                    f"{columns.table.location(row)} has only half of a pair. Fill in both A and B."
                )
            if not matches or is_true(matches.values[row]):
                url = cell if is_url(cell) and (cell, "") not in found else ""
                file = url or found.get((cell, "")) or finder.as_written(cell)
                sides.append(Entry(file, split=info.split, role=role, url=url))
    return sides


def items_of_pairs(sides: list[Entry]) -> list[Entry]:
    """Pairs that share an image form one item, named after the first of its files."""
    partners = defaultdict(list)
    entries: dict[str, Entry] = {}
    for a, b in zip(sides[::2], sides[1::2], strict=True):
        partners[a.file].append(b.file)
        partners[b.file].append(a.file)
        for side in (a, b):
            entry = entries.setdefault(side.file, side)
            entry.role = min(entry.role, side.role)  # an image in both columns is a query
            if side.split == "train" or not entry.split:
                entry.split = side.split
    for first in sorted(entries, key=composed):
        waiting = [first]
        while waiting:
            if not (entry := entries[waiting.pop()]).label:
                entry.label = composed(first)
                waiting += partners[entry.file]
    return list(entries.values())
