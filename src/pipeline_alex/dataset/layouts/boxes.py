"""The columns that give a box."""

import math
import re
from collections.abc import Callable
from unicodedata import normalize

from pipeline_alex.dataset.layouts.headers import Chooser
from pipeline_alex.dataset.tables import Column
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box

_SIZES = ("x y w h", "x y width height", "left top width height", "xmin ymin w h", "x1 y1 w h")
_CORNERS = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom")
_CENTRES = ("xcenter ycenter width height", "xcenter ycenter w h", "cx cy w h")
_PREFIX = re.compile("^(boundingbox|bbox|box|roi|bb|crop)")
_FAR_CORNER = ("xmax", "x2", "right")

Sides = tuple[float, ...]


def read_boxes(
    columns: Chooser, size_of_row: Callable[[int], tuple[int, int] | None]
) -> list[Box | None] | None:
    """A box for each row. Shares of the image become pixels."""
    found, form = _box_columns(columns)
    if not found:
        return None
    _check_not_grouped(found, columns)
    rows = zip(*(column.values for column in found), strict=True)
    numbers = [_numbers(cells, columns, row) for row, cells in enumerate(rows)]
    given = [sides for sides in numbers if sides]
    if not form:
        if len(given) > 1 and all(s[2] > s[0] and s[3] > s[1] for s in given):
            raise PipelineError(
                f"{columns.table.path}: {found[0].name!r} could hold x, y, width and height, or "
                f"two corners. Name it in index.columns.box or in index.columns.corners."
            )
        form = "box"
    columns.take("corners" if form == "corners" else "box", *found)
    are_shares = all(side <= 1.01 for sides in given for side in sides)
    boxes: list[Box | None] = []
    for row, sides in enumerate(numbers):
        if sides and are_shares:
            height, width = size_of_row(row) or (1, 1)
            sides = tuple(round(s * n, 2) for s, n in zip(sides, (width, height) * 2, strict=True))
        boxes.append(_box(sides, form) if sides else None)
    return boxes


def _box_columns(columns: Chooser) -> tuple[list[Column], str]:
    if "box" in columns.named or "corners" in columns.named:
        if found := columns.asked_for("corners"):
            return found, "corners"
        found = columns.asked_for("box")
        return found, "corners" if any(c.key.endswith(_FAR_CORNER) for c in found) else "box"
    # `bbox_width` comes before `width`, which may be the image's.
    free = sorted(columns.free(), key=lambda column: bool(_PREFIX.match(column.key)))
    by_key = {_PREFIX.sub("", column.key): column for column in free}
    for form, spellings in (("corners", _CORNERS), ("box", _SIZES), ("centre", _CENTRES)):
        for keys in map(str.split, spellings):
            if all(key in by_key for key in keys):
                return [by_key[key] for key in keys], form
    whole = by_key.get("") or by_key.get("xywh")
    if whole and (cells := whole.distinct()) and all(len(_pieces(cell)) == 4 for cell in cells):
        return [whole], "box" if "xywh" in whole.key else ""
    return [], ""


def _check_not_grouped(found: list[Column], columns: Chooser) -> None:
    """1.234 may be a thousand and more, unless another cell shows that the mark is decimal."""
    cells = {cell for column in found for cell in column.distinct()}
    for mark in ".,":
        marked = [cell for cell in cells if mark in cell]
        if marked and all(re.fullmatch(rf"[1-9]\d?\{mark}\d{{3}}([.,]\d+)?", c) for c in marked):
            row = next(c.values.index(min(marked)) for c in found if min(marked) in c.values)
            raise PipelineError(
                f"{columns.table.place(row)}: the {mark!r} in {min(marked)} could mark thousands "
                "or decimals. Save the boxes without a thousands separator."
            )


def _plain(number: str) -> str:
    return normalize("NFKC", number).replace(" ", "").replace(",", ".")


def _pieces(cell: str) -> list[str]:
    return re.findall(r"[^\s,;|()\[\]]+", cell)


def _numbers(cells: tuple[str, ...], columns: Chooser, row: int) -> Sides:
    if all(cell.lower() in ("", "-", "nan", "#n/a", "null") for cell in cells):
        return ()
    pieces = _pieces(cells[0]) if len(cells) == 1 else [_plain(cell) for cell in cells]
    try:
        sides = tuple(map(float, pieces))
    except ValueError:
        sides = ()
    if len(sides) != 4 or not all(map(math.isfinite, sides)):
        raise PipelineError(
            f"{columns.table.place(row)}: {' '.join(cells)!r} is not a box. Give four plain "
            "numbers, or none. To use whole images, set index.columns.box to null."
        )
    return sides


def _box(sides: Sides, form: str) -> Box:
    a, b, c, d = sides
    if form == "centre":
        return Box(a - c / 2, b - d / 2, c, d)
    return Box(a, b, c - a, d - b) if form == "corners" else Box(a, b, c, d)
