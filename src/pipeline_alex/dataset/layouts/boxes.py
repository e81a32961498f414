"""Reading bounding boxes from a table's columns."""

import math
import re
from collections.abc import Callable
from unicodedata import normalize

from pipeline_alex.config.schema import BOXES
from pipeline_alex.dataset.layouts.columns import ColumnMap
from pipeline_alex.dataset.tables import Table, TableColumn
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box

_FAR_CORNER = ("xmax", "x2", "right")

Sides = tuple[float, ...]


def read_boxes(
    columns: ColumnMap, size_of_row: Callable[[int], tuple[int, int] | None]
) -> list[Box | None] | None:
    """A box for each row. Coordinates from 0 to 1 are scaled to pixels."""
    form = next((meaning for meaning in reversed(BOXES) if columns.all(meaning)), None)
    if form is None:
        return None
    box_columns = columns.all(form)
    if any(column.key.endswith(_FAR_CORNER) for column in box_columns):
        form = "corners"
    numbers = box_numbers(box_columns, columns.table)
    is_normalised = are_normalised(numbers)
    boxes: list[Box | None] = []
    for row, sides in enumerate(numbers):
        if sides and is_normalised:
            height, width = size_of_row(row) or (1, 1)
            scales = (width, height, width, height)
            sides = tuple(round(side * scale, 2) for side, scale in zip(sides, scales, strict=True))
        boxes.append(_box(sides, form) if sides else None)
    return boxes


def box_numbers(columns: list[TableColumn], table: Table) -> list[Sides]:
    """Four for each row, or none."""
    _check_thousands_separator(columns, table)
    rows = zip(*(column.values for column in columns), strict=True)
    return [_numbers(cells, table, row) for row, cells in enumerate(rows)]


def are_normalised(numbers: list[Sides]) -> bool:
    return all(side <= 1.01 for sides in numbers for side in sides)


def _check_thousands_separator(columns: list[TableColumn], table: Table) -> None:
    """1.234 may be a thousand and more, unless another cell shows that the mark is decimal."""
    cells = {cell for column in columns for cell in column.distinct()}
    for mark in ".,":
        marked = [cell for cell in cells if mark in cell]
        if marked and all(re.fullmatch(rf"[1-9]\d?\{mark}\d{{3}}([.,]\d+)?", c) for c in marked):
            row = next(c.values.index(min(marked)) for c in columns if min(marked) in c.values)
            raise PipelineError(
                f"{table.location(row)}: the {mark!r} in {min(marked)} could mark thousands "
                "or decimals. Save the boxes without a thousands separator."
            )


def _plain(number: str) -> str:
    return normalize("NFKC", number).replace(" ", "").replace(",", ".")


def split_numbers(cell: str) -> list[str]:
    return re.findall(r"[^\s,;|()\[\]]+", cell)


def _numbers(cells: tuple[str, ...], table: Table, row: int) -> Sides:
    if all(cell.lower() in ("", "-", "nan", "#n/a", "null") for cell in cells):
        return ()
    pieces = split_numbers(cells[0]) if len(cells) == 1 else [_plain(cell) for cell in cells]
    try:
        sides = tuple(map(float, pieces))
    except ValueError:
        sides = ()
    if len(sides) != 4 or not all(map(math.isfinite, sides)):
        raise PipelineError(
            f"{table.location(row)}: {' '.join(cells)!r} is not a box. Give four plain "
            "numbers, or none. To use whole images, set the box in index.columns to null."
        )
    return sides


def _box(sides: Sides, form: str) -> Box:
    if form == "corners":
        left, top, right, bottom = sides
        return Box(left, top, right - left, bottom - top)
    x, y, width, height = sides
    if form == "centre":
        return Box(x - width / 2, y - height / 2, width, height)
    return Box(x, y, width, height)
