"""Several labels for an image: from several columns, one cell, one-hot columns or several rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.finder import looks_like_image
from pipeline_alex.dataset.layouts.headers import (
    NO_LABEL,
    PRODUCTS,
    USE_TAG,
    Chooser,
    is_flag,
    is_true,
)
from pipeline_alex.dataset.layouts.spellings import is_no_value
from pipeline_alex.dataset.tables import Column
from pipeline_alex.dataset.tags import label_of, united
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed

_SEPARATORS = "|;,\n"
_PLURAL = ("tags", "labels", "classes", "attributes", "attributeids", "keywords", "genres")
_SINGULAR = ("tag", "label", "class", "classname", "target")
_FIGURE = re.compile(r"[\W\d]*(T[\W\d]*Z?)?")  # a number, a sum of money or a date
_LONGEST_VALUE = 80


@dataclass
class TagReader:
    columns: Chooser
    separator: str | None  # index.separator
    notes: list[str] = field(default_factory=list)

    def named(self) -> list[str] | None:
        """Each row's label, from the columns that the settings or the headers point at."""
        columns = self.columns
        if isinstance(names := columns.named.get("label"), list):
            found = columns.take("label", *columns.asked_for("label"))
            if len(found) > 1 and all(is_flag(column) for column in found):
                return _from_flags(found)
            return self._from_cells(dict(zip(names, found, strict=True))) if found else None
        if column := columns.one("label", _PLURAL, _SINGULAR, fits=lambda c: any(c.values)):
            return self._from_cells({"": column})
        flags = columns.one_hot_columns()
        return _from_flags(columns.take("label", *flags)) if flags else None

    def attributes(self, units: Sequence[str]) -> list[str] | None:
        """From every column whose values recur in different products, which `units` name."""
        found = [c for c in self.columns.free() if self._is_attribute(c, units)]
        if "label" in self.columns.named or not self.columns.take("label", *found):
            return None
        return self._from_cells({column.name: column for column in found})

    def _is_attribute(self, column: Column, units: Sequence[str]) -> bool:
        if column.key in (*PRODUCTS, "name", "title", "categories") or NO_LABEL.fullmatch(
            column.key
        ):
            return False
        pairs = {
            (unit, value)
            for unit, cell in set(zip(units, column.values, strict=True))
            for value in re.split(r"\s*[|;,]\s*", cell)
            if not _FIGURE.fullmatch(value)
        }
        counts = Counter(value for _, value in pairs)
        if any(len(value) > _LONGEST_VALUE or looks_like_image(value) for value in counts):
            return False
        return len(counts) > 1 and sum(n for n in counts.values() if n > 1) > len(pairs) / 2

    def _from_cells(self, columns: dict[str, Column]) -> list[str]:
        tags = []  # for each column, the tags of each of its cells
        for name, column in columns.items():
            separator, prefix = self._separator_of(column, is_alone=not name), name and f"{name}="
            tags.append(
                {c: [prefix + v for v in _values(c, separator)] for c in set(column.values)}
            )
        rows = list(zip(*(column.values for column in columns.values()), strict=True))
        labels = {}
        for row in set(rows):
            found = [tag for own, cell in zip(tags, row, strict=True) for tag in own[cell]]
            labels[row] = label_of(found) if found or "[]" in row else ""
        return [labels[row] for row in rows]

    def _separator_of(self, column: Column, *, is_alone: bool) -> str:
        if self.separator:
            return {"none": "", "space": " "}.get(self.separator, self.separator)
        cells = sorted(column.distinct())
        found = [mark for mark in _SEPARATORS if any(mark in cell for cell in cells)]
        if len(found) > 1:
            raise self._unclear(column, found[1], f"{found[0]!r} or {found[1]!r}")
        is_listed = column.key in _PLURAL or all(cell.startswith("[") for cell in cells)
        if found == [","] and not is_listed and not _recur(cells, ","):
            raise self._unclear(column, ",", "','")
        if not found and (mark := next((m for m in "/+ " if _are_tags(cells, m)), "")):
            if column.key in _PLURAL and is_alone:
                found = [mark]
            elif is_alone or mark != " ":
                raise self._unclear(column, mark, "space" if mark == " " else repr(mark))
        if not found and is_alone and column.key in _PLURAL and _recur(cells, " "):
            raise self._unclear(column, " ", "space")
        if found:
            self.notes.append(f"{found[0]!r} separates the tags in {column.name!r}")
        return found[0] if found else ""

    def _unclear(self, column: Column, mark: str, choices: str) -> PipelineError:
        row = next(row for row, cell in enumerate(column.values) if mark in cell)
        return PipelineError(
            f"{self.columns.table.place(row)}: the separator in {column.name!r} is ambiguous, as "
            f"in {column.values[row]!r}. Set index.separator to {choices}, or to none if a cell "
            "is one tag."
        )


def _values(cell: str, separator: str) -> list[str]:
    if is_listed := cell.startswith("[") and cell.endswith("]"):  # as Python prints a list
        cell = cell[1:-1]
    parts = cell.split(separator) if separator and not is_no_value(cell, "tag") else [cell]
    values = (composed(part).strip(" '\"" if is_listed else None) for part in parts)
    return [value for value in values if value and not is_no_value(value, "tag")]


def _from_flags(columns: list[Column]) -> list[str]:
    """Among written noes, a blank or -1 is unknown. Without them, it is the no."""
    unsure = []
    for column in columns:
        noes = {cell for cell in column.distinct() if not is_true(cell)}
        blanks = {"", *(cell for cell in noes if is_no_value(cell, "tag"))}
        unsure.append(blanks | {"-1"} if noes - blanks - {"-1"} else blanks)
    has_noes = any(
        not is_true(cell) and not is_no_value(cell, "tag") for c in columns for cell in c.distinct()
    )
    labels = []
    for row in zip(*(column.values for column in columns), strict=True):
        cells = list(zip(columns, row, unsure, strict=True))
        unknown = [column.name for column, cell, blanks in cells if has_noes and cell in blanks]
        tags = [column.name for column, cell, _ in cells if is_true(cell)]
        labels.append(label_of(tags, unknown) if any(row) and len(unknown) < len(row) else "")
    return labels


def _recur(cells: list[str], mark: str) -> bool:
    """Whether some part of a cell is also a part of another."""
    parts = [part for cell in cells for part in set(_values(cell, mark))]
    return len(set(parts)) < len(parts)


def _are_tags(cells: Sequence[str], mark: str) -> bool:
    """A tag may come first, last or alone. The levels of `men|tops` keep their places."""
    split = [_values(cell, mark) for cell in set(cells)]
    several = [parts for parts in split if len(parts) > 1]
    first = {parts[0] for parts in split if parts}
    last = {parts[-1] for parts in split if parts}
    free = sum(bool(first & set(p[1:])) and bool(last & set(p[:-1])) for p in several)
    return free > len(several) / 4


def check_one_label(columns: Chooser, column: Column, separator: str | None) -> None:
    if separator == "none":
        return
    cells = list(column.distinct())
    for mark in _SEPARATORS + " " * (column.key in _PLURAL):
        several = [cell for cell in cells if mark in cell]
        if len(several) > (mark == " ") and _are_tags(cells, mark):
            row = column.values.index(min(several))
            raise PipelineError(
                f"{columns.table.place(row)}: {min(several)!r} in {column.name!r} holds several "
                f"labels. {USE_TAG} If each cell is one class, set index.separator to none."
            )


def check_one_row(entries: list[Entry], origin: str) -> None:
    """A few images under two labels are mistakes, which the audit lists. Many are tags."""
    first: dict[object, str] = {}
    again = [
        e for e in entries if e.label and first.setdefault((e.file, e.box), e.label) != e.label
    ]
    if len(again) > max(2, len(first) / 10):
        raise PipelineError(
            f"{origin} gives {again[0].file} several labels, in rows of their own, and likewise in "
            f"{len(again) - 1:,} more rows. {USE_TAG}"
        )


def one_for_each_image(entries: list[Entry]) -> list[Entry]:
    rows = defaultdict(list)
    for entry in entries:
        rows[entry.file, entry.box, entry.split].append(entry)
    for first, *others in rows.values():
        if others and (label := united(first.label, *(entry.label for entry in others))):
            first.label_as(label)
    return [first for first, *_ in rows.values()]
