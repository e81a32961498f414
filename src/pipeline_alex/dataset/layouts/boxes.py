"""The columns that give a box."""

import math
import re
from collections.abc import Callable
from unicodedata import normalize

from pipeline_alex.config.schema import BOXES
from pipeline_alex.dataset.layouts.columns import Columns
from pipeline_alex.dataset.tables import Column, Table
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box

_FAR_CORNER = ("xmax", "x2", "right")

Sides = tuple[float, ...]


def read_boxes(
    columns: Columns, size_of_row: Callable[[int], tuple[int, int] | None]
) -> list[Box | None] | None:
    """A box for each row. Shares of the image become pixels."""
    form = next((meaning for meaning in reversed(BOXES) if columns.all(meaning)), None)
    if form is None:
        return None
    found = columns.all(form)
    if any(column.key.endswith(_FAR_CORNER) for column in found):
        form = "corners"
    numbers = box_numbers(found, columns.table)
    in_shares = are_shares(numbers)
    boxes: list[Box | None] = []
    for row, sides in enumerate(numbers):
        if sides and in_shares:
            height, width = size_of_row(row) or (1, 1)
            sides = tuple(round(s * n, 2) for s, n in zip(sides, (width, height) * 2, strict=True))
        boxes.append(_box(sides, form) if sides else None)
    return boxes


def box_numbers(found: list[Column], table: Table) -> list[Sides]:
    """Four for each row, or none."""
    _check_not_grouped(found, table)
    rows = zip(*(column.values for column in found), strict=True)
    return [_numbers(cells, table, row) for row, cells in enumerate(rows)]


def are_shares(numbers: list[Sides]) -> bool:
    return all(side <= 1.01 for sides in numbers for side in sides)


def _check_not_grouped(found: list[Column], table: Table) -> None:
    """1.234 may be a thousand and more, unless another cell shows that the mark is decimal."""
    cells = {cell for column in found for cell in column.distinct()}
    for mark in ".,":
        marked = [cell for cell in cells if mark in cell]
        if marked and all(re.fullmatch(rf"[1-9]\d?\{mark}\d{{3}}([.,]\d+)?", c) for c in marked):
            row = next(c.values.index(min(marked)) for c in found if min(marked) in c.values)
            raise PipelineError(
                f"{table.place(row)}: the {mark!r} in {min(marked)} could mark thousands "
                "or decimals. Save the boxes without a thousands separator."
            )


def _plain(number: str) -> str:
    return normalize("NFKC", number).replace(" ", "").replace(",", ".")


def pieces_of(cell: str) -> list[str]:
    return re.findall(r"[^\s,;|()\[\]]+", cell)


def _numbers(cells: tuple[str, ...], table: Table, row: int) -> Sides:
    if all(cell.lower() in ("", "-", "nan", "#n/a", "null") for cell in cells):
        return ()
    pieces = pieces_of(cells[0]) if len(cells) == 1 else [_plain(cell) for cell in cells]
    try:
        sides = tuple(map(float, pieces))
    except ValueError:
        sides = ()
    if len(sides) != 4 or not all(map(math.isfinite, sides)):
        raise PipelineError(
            f"{table.place(row)}: {' '.join(cells)!r} is not a box. Give four plain "
            "numbers, or none. To use whole images, set the box in index.columns to null."
        )
    return sides


def _box(sides: Sides, form: str) -> Box:
    a, b, c, d = sides
    if form == "centre":
        return Box(a - c / 2, b - d / 2, c, d)
    return Box(a, b, c - a, d - b) if form == "corners" else Box(a, b, c, d)
