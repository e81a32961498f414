"""Parsing each row's label: from a cell, several columns, one-hot columns or a binary vector."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.cell_values import is_missing
from pipeline_alex.dataset.layouts.columns import (
    ColumnMap,
    is_bit_string,
    is_flag,
    is_true,
    parse_flag,
    vector_columns,
)
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.dataset.tables import Table, TableColumn
from pipeline_alex.dataset.tags import label_of
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed

USE_TAG = "For several labels on an image, use --task tag."
PLURAL_HEADERS = ("tags", "labels", "classes", "attributes", "attributeids", "keywords", "genres")
_SEPARATORS = "|;,\n"
_LIST_OF_ONE = re.compile(r"""\[(['"])([^'"]*)\1\]""")


@dataclass
class LabelParser:
    """Reads the label columns as ids, as classes or as tags."""

    columns: ColumnMap
    separator: str | None  # index.separator
    names: dict[str, str]  # of numbered labels
    names_file: str
    separators: set[str] = field(default_factory=set)  # that it has found

    def read(self, schema: LabelSchema) -> list[str] | None:
        """A label for each row, or None if the table has no label column."""
        columns = self.columns.all("label")
        if not columns:
            return None
        if schema.is_multi_label:
            return self._tags(columns)
        if len(columns) > 1:
            return self._one_hot(_with_short_names(columns))
        return self._classes(columns[0]) if schema.is_class else self._cells(columns[0])

    def _classes(self, column: TableColumn) -> list[str]:
        if flags := self._with_label_names(vector_columns(column)):
            return self._one_hot(flags)
        if self.separator != "none":
            _check_one_label(self.columns.table, column)
        return self._cells(column)

    def _tags(self, columns: list[TableColumn]) -> list[str]:
        if len(columns) == 1 and (flags := self._tag_vector(columns[0])):
            return _from_flags(flags)
        if len(columns) > 1 and all(map(is_flag, columns)):
            return _from_flags(_with_short_names(columns))
        headers = self.columns.named["label"]
        if isinstance(headers, list):  # then each tag is `header=value`
            filled = map(_with_blanks_as_no, columns)
            return self._from_cells(dict(zip(_short(headers), filled, strict=True)))
        return self._from_cells({"": columns[0]})

    def _tag_vector(self, column: TableColumn) -> list[TableColumn]:
        """A column for each tag, if the cells are binary vectors."""
        may_be_unseparated = self.separator != "none"
        flags = vector_columns(column, of_tags=may_be_unseparated)
        if may_be_unseparated and not flags and is_bit_string(column):
            short = min(sorted(column.distinct()), key=len)
            raise PipelineError(
                f"{self.columns.table.location(column.values.index(short))}: {short!r} in "
                f"{column.name!r} is shorter than the other vectors, as when a spreadsheet drops "
                "leading zeros. Restore them. If each cell is one tag, set index.separator to none."
            )
        return self._with_label_names(flags)

    def _with_label_names(self, flags: list[TableColumn]) -> list[TableColumn]:
        if not (flags and self.names):
            return flags
        if len(flags) != len(self.names):
            raise PipelineError(
                f"index.label_names: {self.names_file} has {len(self.names):,} names, but the "
                f"vectors in {self.columns.table.path} have {len(flags):,} numbers. "
                "Give each number one name."
            )
        return [
            TableColumn(n, flag.values) for n, flag in zip(self.names.values(), flags, strict=True)
        ]

    def _named(self, label: str) -> str:
        if self.names and label.isdigit() and label not in self.names:
            raise PipelineError(
                f"index.label_names: {self.names_file} has no name for the label {label}. Add it."
            )
        return self.names.get(label, label)

    def _cells(self, column: TableColumn) -> list[str]:
        labels = {cell: self._named(_LIST_OF_ONE.sub(r"\2", cell)) for cell in set(column.values)}
        return [labels[cell] for cell in column.values]

    def _one_hot(self, flags: list[TableColumn]) -> list[str]:
        """From columns of which one is true."""
        table = self.columns.table
        for column in flags:
            if stray := [row for row, cell in enumerate(column.values) if parse_flag(cell) is None]:
                raise PipelineError(
                    f"{table.location(stray[0])}: {column.values[stray[0]]!r} in {column.name!r} "
                    f"is neither 0 nor 1, and index.columns.label names several. {USE_TAG}"
                )
        truths = zip(*(map(is_true, column.values) for column in flags), strict=True)
        names = [[c.name for c, true in zip(flags, row, strict=True) if true] for row in truths]
        several = [row for row, found in enumerate(names) if len(found) > 1]
        if len(several) > len(names) / 10:
            raise PipelineError(
                f"{table.location(several[0])} has several labels "
                f"({', '.join(names[several[0]])}), like {len(several) - 1:,} more rows. "
                f"{USE_TAG} Or name one column in index.columns.label."
            )
        unlabelled = ("unlabeled", "unlabelled")
        return [n[0] if len(n) == 1 and n[0].lower() not in unlabelled else "" for n in names]

    def _from_cells(self, columns: dict[str, TableColumn]) -> list[str]:
        tags = []  # for each column, the tags of each of its cells
        for name, column in columns.items():
            separator = self._separator_of(column, is_alone=not name)
            prefix = f"{name}=" if name else ""
            values = {cell: _values(cell, separator) for cell in set(column.values)}
            tags.append({c: [prefix + self._named(v) for v in vs] for c, vs in values.items()})
        rows = list(zip(*(column.values for column in columns.values()), strict=True))
        labels = {}
        for row in set(rows):
            found = [tag for own, cell in zip(tags, row, strict=True) for tag in own[cell]]
            labels[row] = label_of(found) if found or "[]" in row else ""
        return [labels[row] for row in rows]

    def _separator_of(self, column: TableColumn, *, is_alone: bool) -> str:
        """What separates the tags in a cell, or "". `is_alone` if no other column has tags."""
        if self.separator:
            return {"none": "", "space": " "}.get(self.separator, self.separator)
        cells = sorted(column.distinct())
        found = [mark for mark in _SEPARATORS if any(mark in cell for cell in cells)]
        if len(found) > 1:
            raise self._unclear(column, found[1], [*found[:2], "none"])
        is_listed = column.key in PLURAL_HEADERS or all(cell.startswith("[") for cell in cells)
        if found == [","] and not is_listed and not _parts_recur(cells, ","):
            raise self._unclear(column, ",", ["none", ","])
        if not found and column.key in PLURAL_HEADERS and "".join(cells).replace(" ", "").isdigit():
            found = [" "]
        if not found and (mark := next((m for m in "/+ " if _are_tags(cells, m)), "")):
            if column.key in PLURAL_HEADERS and is_alone:
                found = [mark]
            elif is_alone or mark != " ":
                raise self._unclear(column, mark, [mark, "none"])
        if not found and is_alone and column.key in PLURAL_HEADERS and _parts_recur(cells, " "):
            raise self._unclear(column, " ", ["none", " "])
        self.separators.update(found)
        return found[0] if found else ""

    def _unclear(self, column: TableColumn, mark: str, choices: list[str]) -> SettingQuestion:
        row = next(row for row, cell in enumerate(column.values) if mark in cell)
        options = []
        for choice in choices:
            hint = "a cell is one tag" if choice == "none" else ""
            options.append(SettingOption("index.separator", choice.replace(" ", "space"), hint))
        return SettingQuestion(
            f"{self.columns.table.location(row)}: the separator in {column.name!r} is ambiguous, "
            f"as in {column.values[row]!r}.",
            options,
        )


def _short(names: list[str]) -> list[str]:
    """`colour` and `fit`, of the nested fields `attributes.colour` and `attributes.fit`."""
    parts = [name.rpartition(".") for name in names]
    if len({parent for parent, _, _ in parts}) == 1 and parts[0][0].islower():
        return [own for _, _, own in parts]
    if all(name.endswith(".choice") for name in names):  # Label Studio's questions
        return [parent for parent, _, _ in parts]
    return names


def _with_short_names(columns: list[TableColumn]) -> list[TableColumn]:
    names = _short([column.name for column in columns])
    return [TableColumn(name, column.values) for name, column in zip(names, columns, strict=True)]


def _with_blanks_as_no(column: TableColumn) -> TableColumn:
    """In a column of ticks and blanks, the blank is the no."""
    if column.distinct() and all(map(is_true, column.distinct())):
        return TableColumn(column.name, [cell or "no" for cell in column.values])
    return column


def _values(cell: str, separator: str) -> list[str]:
    if is_listed := cell.startswith("[") and cell.endswith("]"):  # as Python prints a list
        cell = cell[1:-1]
    parts = cell.split(separator) if separator and not is_missing(cell) else [cell]
    values = (composed(part).strip(" '\"" if is_listed else None) for part in parts)
    return [value for value in values if value and not is_missing(value)]


def _from_flags(columns: list[TableColumn]) -> list[str]:
    """Tags from a boolean column each. A row of nothing but unknown cells is unlabelled."""
    unknown_cells = list(map(_unknown_cells, columns))
    labels = []
    for row in zip(*(column.values for column in columns), strict=True):
        cells = list(zip(columns, row, unknown_cells, strict=True))
        unknown = [column.name for column, cell, unknowns in cells if cell in unknowns]
        tags = [column.name for column, cell, _ in cells if is_true(cell)]
        labels.append(label_of(tags, unknown) if any(row) and len(unknown) < len(row) else "")
    return labels


def _unknown_cells(column: TableColumn) -> set[str]:
    """The values that mean unknown in a boolean column, which depends on how it writes no."""
    negatives = {cell for cell in column.distinct() if not is_true(cell)}
    blanks = {"", *filter(is_missing, negatives)}
    minus_ones = {cell for cell in negatives - blanks if cell.startswith("-1")}
    if negatives - blanks - minus_ones:  # it writes 0, or a word
        return blanks | minus_ones
    if minus_ones:  # it writes -1
        return blanks
    return set()  # it leaves the cell blank


def _parts_recur(cells: list[str], mark: str) -> bool:
    """Whether some part of a cell is also a part of another."""
    parts = [part for cell in cells for part in set(_values(cell, mark))]
    return len(set(parts)) < len(parts)


def _are_tags(cells: Sequence[str], mark: str) -> bool:
    """Whether `mark` separates tags. They come in any order, unlike the levels of `men|tops`."""
    lists = [_values(cell, mark) for cell in set(cells)]
    firsts = {parts[0] for parts in lists if parts}
    lasts = {parts[-1] for parts in lists if parts}
    several = [parts for parts in lists if len(parts) > 1]
    unordered = [p for p in several if firsts.intersection(p[1:]) and lasts.intersection(p[:-1])]
    return len(unordered) > len(several) / 4


def _check_one_label(table: Table, column: TableColumn) -> None:
    cells = list(column.distinct())
    marks = _SEPARATORS + " " if column.key in PLURAL_HEADERS else _SEPARATORS
    for mark in marks:
        several = [cell for cell in cells if mark in cell]
        fewest = 2 if mark == " " else 1  # one class may well have two words
        if len(several) >= fewest and _are_tags(cells, mark):
            row = column.values.index(min(several))
            raise PipelineError(
                f"{table.location(row)}: {min(several)!r} in {column.name!r} holds several "
                f"labels. {USE_TAG} If each cell is one class, set index.separator to none."
            )


def check_one_row(entries: list[Entry], schema: LabelSchema, origin: str) -> None:
    """A few images under two labels are mistakes, which the audit lists. Many are tags."""
    first: dict[object, str] = {}
    again = []
    for entry in entries:
        image = entry.file, entry.box, schema.product_of(entry)
        if entry.label and first.setdefault(image, entry.label) != entry.label:
            again.append(entry)
    if len(again) > max(2, len(first) / 10):
        raise PipelineError(
            f"{origin} gives {again[0].file} several labels, in rows of their own, and likewise in "
            f"{len(again) - 1:,} more rows. {USE_TAG}"
        )
