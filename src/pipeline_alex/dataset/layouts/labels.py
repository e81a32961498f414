"""Each row's label: from a cell, several columns, one-hot columns or a vector."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.columns import (
    PRODUCTS,
    Columns,
    is_flag,
    is_run_together,
    is_true,
    truth,
    vector_columns,
)
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.layouts.spellings import is_no_value
from pipeline_alex.dataset.question import Option, Question
from pipeline_alex.dataset.tables import Column, Table, header_key
from pipeline_alex.dataset.tags import label_of, united
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed

USE_TAG = "For several labels on an image, use --task tag."
PLURAL = ("tags", "labels", "classes", "attributes", "attributeids", "keywords", "genres")
_SEPARATORS = "|;,\n"
_LIST_OF_ONE = re.compile(r"""\[(['"])([^'"]*)\1\]""")


@dataclass
class LabelReader:
    columns: Columns
    kind: LabelKind
    separator: str | None  # index.separator
    names: dict[str, str]  # of numbered labels
    names_file: str
    separators: set[str] = field(default_factory=set)  # that it has found

    def labels(self) -> list[str] | None:
        found, named = self.columns.all("label"), self.columns.named.get("label")
        if not found:
            return None
        flags = self._vector(found[0]) if len(found) == 1 else []
        if len(found) > 1 and (all(map(is_flag, found)) or self.kind != "tag"):
            flags = [
                Column(n, c.values)
                for n, c in zip(_short([c.name for c in found]), found, strict=True)
            ]
        if self.kind != "tag":
            return self._one_hot(flags) if flags else self._one_label(found[0])
        if flags:
            return _from_flags(flags)
        if isinstance(named, list):
            return self._from_cells(dict(zip(_short(named), map(_with_noes, found), strict=True)))
        return self._from_cells({"": found[0]})

    def _vector(self, column: Column) -> list[Column]:
        of_tags = self.kind == "tag" and self.separator != "none"
        flags = vector_columns(column, of_tags=of_tags) if self.kind != "item" else []
        if of_tags and not flags and is_run_together(column):
            short = min(sorted(column.distinct()), key=len)
            raise PipelineError(
                f"{self.columns.table.place(column.values.index(short))}: {short!r} in "
                f"{column.name!r} is shorter than the other vectors, as when a spreadsheet drops "
                "leading zeros. Restore them. If each cell is one tag, set index.separator to none."
            )
        if not (flags and self.names):
            return flags
        if len(flags) != len(self.names):
            raise PipelineError(
                f"index.label_names: {self.names_file} has {len(self.names):,} names, but the "
                f"vectors in {self.columns.table.path} have {len(flags):,} numbers. Mend that."
            )
        return [Column(n, flag.values) for n, flag in zip(self.names.values(), flags, strict=True)]

    def _named(self, label: str) -> str:
        if self.names and label.isdigit() and label not in self.names:
            raise PipelineError(
                f"index.label_names: {self.names_file} has no name for the label {label}. Add it."
            )
        return self.names.get(label, label)

    def _one_label(self, column: Column) -> list[str]:
        if self.kind == "class" and self.separator != "none":
            _check_one_label(self.columns.table, column)
        labels = {cell: self._named(_LIST_OF_ONE.sub(r"\2", cell)) for cell in set(column.values)}
        return [labels[cell] for cell in column.values]

    def _one_hot(self, flags: list[Column]) -> list[str]:
        """From columns of which one is true."""
        table = self.columns.table
        for column in flags:
            if stray := [row for row, cell in enumerate(column.values) if truth(cell) is None]:
                raise PipelineError(
                    f"{table.place(stray[0])}: {column.values[stray[0]]!r} in {column.name!r} is "
                    f"neither 0 nor 1, and index.columns.label names several. {USE_TAG}"
                )
        truths = zip(*(map(is_true, column.values) for column in flags), strict=True)
        names = [[c.name for c, true in zip(flags, row, strict=True) if true] for row in truths]
        several = [row for row, found in enumerate(names) if len(found) > 1]
        if len(several) > len(names) / 10:
            raise PipelineError(
                f"{table.place(several[0])} has several labels "
                f"({', '.join(names[several[0]])}), like {len(several) - 1:,} more rows. "
                f"{USE_TAG} Or name one column in index.columns.label."
            )
        unlabelled = ("unlabeled", "unlabelled")
        return [n[0] if len(n) == 1 and n[0].lower() not in unlabelled else "" for n in names]

    def _from_cells(self, columns: dict[str, Column]) -> list[str]:
        tags = []  # for each column, the tags of each of its cells
        for name, column in columns.items():
            separator, prefix = self._separator_of(column, is_alone=not name), name and f"{name}="
            values = {cell: _values(cell, separator) for cell in set(column.values)}
            tags.append({c: [prefix + self._named(v) for v in vs] for c, vs in values.items()})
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
            raise self._unclear(column, found[1], [*found[:2], "none"])
        is_listed = column.key in PLURAL or all(cell.startswith("[") for cell in cells)
        if found == [","] and not is_listed and not _recur(cells, ","):
            raise self._unclear(column, ",", ["none", ","])
        if not found and column.key in PLURAL and "".join(cells).replace(" ", "").isdigit():
            found = [" "]
        if not found and (mark := next((m for m in "/+ " if _are_tags(cells, m)), "")):
            if column.key in PLURAL and is_alone:
                found = [mark]
            elif is_alone or mark != " ":
                raise self._unclear(column, mark, [mark, "none"])
        if not found and is_alone and column.key in PLURAL and _recur(cells, " "):
            raise self._unclear(column, " ", ["none", " "])
        self.separators.update(found)
        return found[0] if found else ""

    def _unclear(self, column: Column, mark: str, choices: list[str]) -> Question:
        row = next(row for row, cell in enumerate(column.values) if mark in cell)
        return Question(
            f"{self.columns.table.place(row)}: the separator in {column.name!r} is ambiguous, as "
            f"in {column.values[row]!r}.",
            [
                Option(
                    "index.separator",
                    c.replace(" ", "space"),
                    "a cell is one tag" if c == "none" else "",
                )
                for c in choices
            ],
        )


def _short(names: list[str]) -> list[str]:
    """`colour` and `fit`, of the nested fields `attributes.colour` and `attributes.fit`."""
    parts = [name.rpartition(".") for name in names]
    if len({parent for parent, _, _ in parts}) == 1 and parts[0][0].islower():
        return [own for _, _, own in parts]
    if all(name.endswith(".choice") for name in names):  # Label Studio's questions
        return [parent for parent, _, _ in parts]
    return names


def _with_noes(column: Column) -> Column:
    """In a column of ticks and blanks, the blank is the no."""
    if column.distinct() and all(map(is_true, column.distinct())):
        return Column(column.name, [cell or "no" for cell in column.values])
    return column


def _values(cell: str, separator: str) -> list[str]:
    if is_listed := cell.startswith("[") and cell.endswith("]"):  # as Python prints a list
        cell = cell[1:-1]
    parts = cell.split(separator) if separator and not is_no_value(cell, "tag") else [cell]
    values = (composed(part).strip(" '\"" if is_listed else None) for part in parts)
    return [value for value in values if value and not is_no_value(value, "tag")]


def _from_flags(columns: list[Column]) -> list[str]:
    """In a column that writes its noes, a blank or -1 is unknown. In any other, it is the no."""
    unsure = []
    for column in columns:
        noes = {cell for cell in column.distinct() if not is_true(cell)}
        blanks = {"", *(cell for cell in noes if is_no_value(cell, "tag"))}
        minus = {cell for cell in noes - blanks if cell.startswith("-1")}
        unsure.append(blanks | minus if noes - blanks - minus else blanks if minus else set())
    labels = []
    for row in zip(*(column.values for column in columns), strict=True):
        cells = list(zip(columns, row, unsure, strict=True))
        unknown = [column.name for column, cell, blanks in cells if cell in blanks]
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


def _check_one_label(table: Table, column: Column) -> None:
    cells = list(column.distinct())
    for mark in _SEPARATORS + " " * (column.key in PLURAL):
        several = [cell for cell in cells if mark in cell]
        if len(several) > (mark == " ") and _are_tags(cells, mark):
            row = column.values.index(min(several))
            raise PipelineError(
                f"{table.place(row)}: {min(several)!r} in {column.name!r} holds several "
                f"labels. {USE_TAG} If each cell is one class, set index.separator to none."
            )


def product_of(entry: Entry) -> str:
    """Where each row has a code of its own, the codes make no groups, but still name products."""
    codes = (cell for name, cell in entry.columns.items() if _is_product_header(name))
    return entry.group or next(codes, "")


@lru_cache(1024)
def _is_product_header(name: str) -> bool:
    return header_key(name) in PRODUCTS


def check_one_row(entries: list[Entry], origin: str) -> None:
    """A few images under two labels are mistakes, which the audit lists. Many are tags."""
    first: dict[object, str] = {}
    again = [
        e
        for e in entries
        if e.label and first.setdefault((e.file, e.box, product_of(e)), e.label) != e.label
    ]
    if len(again) > max(2, len(first) / 10):
        raise PipelineError(
            f"{origin} gives {again[0].file} several labels, in rows of their own, and likewise in "
            f"{len(again) - 1:,} more rows. {USE_TAG}"
        )


def one_for_each_image(entries: list[Entry], *, and_product: bool = False) -> list[Entry]:
    rows = defaultdict(list)
    for entry in entries:
        product = product_of(entry) if and_product and not entry.box else ""
        rows[entry.file, entry.row, entry.box, entry.split, product].append(entry)
    for first, *others in rows.values():
        if others and (label := united(first.label, *(entry.label for entry in others))):
            first.label_as(label)
    return [first for first, *_ in rows.values()]
