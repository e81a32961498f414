"""Reading a table as a spreadsheet saved it: CSV, TSV or xlsx."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pipeline_alex.errors import PipelineError
from pipeline_alex.text import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_TABLE_BYTES = 1 << 30
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 30
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))
_GUARDED = re.compile(r"'[=+\-@]")

Rows = Iterator[tuple[int, list[str]]]  # line number, cells
# For each column that the reader wants, the header names that mean it.
Spellings = Mapping[str, tuple[str, ...]]


class NoHeader(PipelineError):
    """The file has no row that names the columns needed."""


@dataclass(frozen=True)
class Table:
    columns: frozenset[str]
    rows: list[tuple[int, dict[str, str]]]


def header_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def read_table(
    path: Path,
    spellings: Spellings,
    is_header: Callable[[set[str]], bool],
    needs: str,
    encoding: str | None = None,
) -> Table:
    """The rows under the first row that `is_header` accepts. Every cell is text."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise PipelineError(f"{path} is over the limit of 1 GB for a table. Drop unused columns.")
    meaning = {name: column for column, names in spellings.items() for name in names}
    tables = []
    is_workbook = zipfile.is_zipfile(path)
    for rows in _sheets(path) if is_workbook else _splittings(path, encoding):
        try:
            header = next(
                (
                    cells
                    for _, cells in islice(rows, _HEADER_WITHIN)
                    if is_header({meaning.get(header_name(cell), "") for cell in cells})
                ),
                None,
            )
        except csv.Error:  # the wrong separator
            continue
        if header is not None:
            tables.append(_read_body(path, header, rows, meaning))
            if not is_workbook:
                break
    if not tables:
        raise NoHeader(f"{path} has no header row that names {needs}. Add or rename the header.")
    if len(tables) > 1:
        raise PipelineError(f"{path} has several sheets that could be the table. Keep only one.")
    return tables[0]


def _read_body(path: Path, header: list[str], rows: Rows, meaning: Mapping[str, str]) -> Table:
    places: dict[str, int] = {}
    for place, cell in enumerate(header):
        if column := meaning.get(header_name(cell)):
            if column in places:
                raise PipelineError(
                    f"{path}: both {header[places[column]]!r} and {cell!r} could be the {column} "
                    "column. Rename one, or name the right one in index.columns."
                )
            places[column] = place
    body, line = [], 0
    try:
        for line, cells in rows:
            if any(cells[len(header) :]):
                raise PipelineError(
                    f"{path}, line {line} has more cells than the header. "
                    "Put quotes around a value that holds the separator."
                )
            if any(cells) and cells != header:
                cells += [""] * (len(header) - len(cells))
                body.append((line, {column: cells[place] for column, place in places.items()}))
    except csv.Error as error:
        raise PipelineError(
            f"{path} cannot be read after line {line} ({error}). Look for a stray quote."
        ) from error
    return Table(frozenset(places), body)


def _clean(cell: str) -> str:
    cell = (cell if cell.isascii() else cell.translate(_INVISIBLE)).strip()
    if cell.startswith('="') and cell.endswith('"'):  # how exports keep leading zeros
        return cell[2:-1]
    return cell[1:] if _GUARDED.match(cell) else cell


def _splittings(path: Path, encoding: str | None) -> Iterator[Rows]:
    text = read_text(path, encoding)

    def rows(separator: str) -> Rows:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for cells in reader:
            if any("\n" in cell and cell.count(separator) > 1 for cell in cells):
                # An unclosed quote swallows the rows after it; a note with a line break does not.
                lines = max(cells, key=len).strip().split("\n")[1:]
                if lines and all(separator in line for line in lines):
                    raise csv.Error("a quoted value runs over whole rows")
            yield reader.line_num, [_clean(cell) for cell in cells]

    return map(rows, _SEPARATORS)


def _sheets(path: Path) -> Iterator[Rows]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError) as error:
        raise PipelineError(f"{path} is not a readable xlsx file. Save it again.") from error
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state a wrong size
        yield (
            (line, [_shown(cell) for cell in cells])
            for line, cells in enumerate(sheet.iter_rows(), 1)
        )


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it: 7 in the format 000 is 007."""
    value = cell.value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else _clean(str(value))
