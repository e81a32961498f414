"""Reading a table as a spreadsheet or a program saved it. Every cell is text."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from pipeline_alex.dataset.entry import MAX_IMAGES
from pipeline_alex.dataset.table_formats import (
    RECORD_SUFFIXES,
    Rows,
    clean,
    nested_columns,
    stored_sheets,
    too_many_rows,
)
from pipeline_alex.dataset.walk import has_image_suffix
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", *RECORD_SUFFIXES)
LIST_SUFFIXES = (".txt", ".lst", ".list")
MAX_TABLE_BYTES = 1 << 30
HEAD_ROWS = 300
_HEAD_BYTES = 1 << 20
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_FREE_TEXT = re.compile(".*(name|title|desc|description|caption|comments?|notes?|text|remarks?)")
_FOOTER = re.compile(r"(grand )?totals?:?|```", re.IGNORECASE)

# How surely a row is the header, given the row after it. 0 if it is not, below 0 to stop looking.
HeaderRank = Callable[[list[str], list[str]], int]


class NoHeader(PipelineError):
    """The file has no row that names the columns needed."""


@dataclass(eq=False)
class TableColumn:
    name: str
    values: list[str]

    @property
    def key(self) -> str:
        return header_key(self.name)

    def distinct(self) -> set[str]:
        return set(self.values) - {""}


@dataclass
class Table:
    path: Path
    columns: list[TableColumn]
    lines: list[int]  # of each row, for messages
    files: list[str] = field(default_factory=list)  # of each row, if it is made from many

    def by_header(self, name: str) -> TableColumn | None:
        exact = (column for column in self.columns if column.name == name)
        return next(exact, None) or self.named(header_key(name))

    def named(self, *keys: str) -> TableColumn | None:
        """The column with the first of these headers."""
        return next((c for key in keys for c in self.columns if c.key == key), None)

    def cells(self, *keys: str) -> list[str]:
        return column.values if (column := self.named(*keys)) else [""] * len(self.lines)

    def location(self, row: int) -> str:
        return f"{self.files[row] if self.files else self.path}, line {self.lines[row]}"


def header_key(cell: str) -> str:
    """For comparing headers: `imageurl`, of `Image URL` and of `image_url`."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def table_text(path: Path, encoding: str | None, *, head: bool) -> str:
    if not head:
        check_size(path)
        _check_rows(path)
    return read_text(path, encoding, _HEAD_BYTES if head else None)


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise PipelineError(
            f"{path} is over the limit of 1 GB for a table or list. Drop unused columns or rows."
        )


def _check_rows(path: Path) -> None:
    most = MAX_IMAGES + _HEADER_WITHIN
    with path.open("rb") as file:
        chunks = iter(partial(file.read, 1 << 24), b"")
        if sum(max(chunk.count(b"\n"), chunk.count(b"\r")) for chunk in chunks) <= most:
            return
    with path.open(encoding="latin-1", newline="") as text:  # a line break in quotes is no row
        csv.field_size_limit(MAX_TABLE_BYTES)
        if next(islice(filter(None, csv.reader(text)), most, None), None):
            raise too_many_rows(path)


def read_table(
    path: Path, rank: HeaderRank, needs: str, encoding: str | None = None, *, head: bool = False
) -> Table:
    """The rows under the likeliest header. With `head`, only the first few."""
    sheets = stored_sheets(path, head=head)
    ways = sheets if sheets is not None else _splittings(path, encoding, head)
    if sheets and path.suffix.lower() in RECORD_SUFFIXES:
        records = sheets[0]()
        header = next(records)[1]
        return _read_body(path, header, islice(records, HEAD_ROWS if head else None), head)
    # Of the sheets, or of the separators, take the one with the likeliest and widest header.
    headers = [(_find_header(way(), rank), way) for way in ways]
    best, rows = max(headers, key=lambda pair: (pair[0].rank, pair[0].width))
    if not best.rank:
        raise NoHeader(f"{path} has no header row that names {needs}. Add or rename the header.")
    if sheets and sum(header.rank == best.rank for header, _ in headers) > 1:
        raise PipelineError(f"{path} has several sheets that could be the table. Keep only one.")
    body = (row for row in rows() if row[0] >= best.line)
    return _read_body(path, next(body)[1], islice(body, HEAD_ROWS if head else None), head)


class _Header(NamedTuple):
    rank: int = 0
    width: int = 0
    line: int = 0


def _find_header(rows: Rows, rank: HeaderRank) -> _Header:
    first, best = [], _Header()
    try:
        for row in islice(rows, _HEADER_WITHIN + 1):
            if any(row[1]):
                first.append(row)
    except csv.Error:  # the wrong separator, or a fault that the body will report
        pass
    for (line, cells), (_, following) in pairwise([*first, (0, [])]):
        if (found := rank(cells, following)) < 0:
            break
        if found > best.rank:
            best = _Header(rank=found, width=len(cells), line=line)
    return best


def _read_body(path: Path, header: list[str], rows: Rows, head: bool) -> Table:
    table, width, line = Table(path, [TableColumn(name, []) for name in header], []), len(header), 0
    known: dict[str, str] = {}  # equal cells share their memory
    surplus: dict[int, list[str]] = {}  # by row, its cells from the last column on
    try:
        for line, cells in rows:
            if len(cells) != width:
                if any(cells[width:]):
                    surplus[len(table.lines)] = [cell for cell in cells[width - 1 :] if cell]
                cells = (cells + [""] * width)[:width]
            if (any(cells) and cells != header) or len(table.lines) in surplus:
                table.lines.append(line)
                for column, cell in zip(table.columns, cells, strict=True):
                    column.values.append(known.setdefault(cell, cell))
    except csv.Error as error:
        if not head:
            raise PipelineError(
                f"{path} cannot be read after line {line or 1} ({error}). Look for a stray quote."
            ) from error
    if surplus and not head:
        _join_surplus(table, surplus)
    last = [column.values[-1] for column in table.columns if table.lines and column.values[-1]]
    if last and _FOOTER.fullmatch(last[0]) and not any(map(has_image_suffix, last)):
        table.lines.pop()
        for column in table.columns:
            column.values.pop()
    if len(table.lines) > MAX_IMAGES:
        raise too_many_rows(path)
    if any(cell.startswith(("{", "[{")) for cell in known):
        nested = (nested_columns(column.name, column.values) for column in table.columns)
        table.columns = [TableColumn(*column) for columns in nested for column in columns.items()]
    return table


def _join_surplus(table: Table, surplus: dict[int, list[str]]) -> None:
    """Free text in the last column may hold bare commas, if the cell before it is in its place."""
    by_header, unclear = [column for column in table.columns if column.key], list(surplus)
    if len(by_header) > 1 and _FREE_TEXT.fullmatch(by_header[-1].key):
        before = by_header[-2].values
        usual = {_shape(cell) for row, cell in enumerate(before) if row not in surplus}
        elsewhere = {
            _shape(cell)
            for column in by_header[:-2]
            for row, cell in enumerate(column.values)
            if row not in surplus
        }
        is_category = len(usual) <= (len(before) - len(surplus)) / 2
        unclear = [
            row
            for row, cells in surplus.items()
            if _shape(cells[0]) in usual
            or (_shape(before[row]) not in usual and not is_category)
            or (_shape(before[row]) in elsewhere - usual)
        ]
    if unclear:
        others = ", ".join(str(table.lines[row]) for row in unclear[1:10])
        more = f" and {len(unclear) - 10:,} more" if len(unclear) > 10 else ""
        raise PipelineError(
            f"{table.location(unclear[0])} has more cells than the header"
            + (f", as have lines {others}{more}" if others else "")
            + ". Put quotes around a value that holds the separator."
        )
    for row, cells in surplus.items():
        table.columns[-1].values[row] = ", ".join(cells)


def _shape(cell: str) -> str:
    return ".jpg" if has_image_suffix(cell) else re.sub(r"\d+", "0", cell)


def _splittings(path: Path, encoding: str | None, head: bool) -> list[Callable[[], Rows]]:
    """A way to read the text's rows for each possible separator."""
    text = table_text(path, encoding, head=head)
    csv.field_size_limit(MAX_TABLE_BYTES)

    @cache
    def is_well_quoted(separator: str) -> bool:
        try:
            return all(True for _ in _reader(text, separator, strict=True))
        except csv.Error:
            return False

    def rows(separator: str) -> Rows:
        reader, line = _reader(text, separator, strict=False), 0
        for cells in reader:
            if reader.line_num > line + 1:  # type: ignore[attr-defined]
                inner = [part for cell in cells for part in cell.split("\n")[1:]]
                inner_rows = [part for part in inner if separator in part]
                if inner_rows and (
                    _are_rows(inner_rows, separator, len(cells))
                    or not (head or is_well_quoted(separator))
                ):
                    raise csv.Error("a quoted value runs over whole rows")
            line = reader.line_num  # type: ignore[attr-defined]
            yield line, list(map(clean, cells))

    return [partial(rows, separator) for separator in _SEPARATORS]


def _reader(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Two stray quotes swallow the rows between them; a description has no image in a cell."""
    for line in lines:
        images = sum(has_image_suffix(cell.strip()) for cell in line.split(separator))
        if 0 < images < width <= line.count(separator) + 1:
            return True
    return False
