"""Tables that are not separated text: xlsx, Parquet, JSON Lines, JSON and XML."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from pipeline_alex.dataset.entry import MAX_IMAGES
from pipeline_alex.dataset.nested import Fields, from_xml, leaves, parsed_cell, records_of
from pipeline_alex.dataset.workbook import Sheet, read_workbook
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import read_text

Rows = Iterator[tuple[int, list[str]]]  # line number, cells
_MAX_UNPACKED = 1 << 30
_MAX_JSON = 1 << 28  # parsed, it takes ten times as much
_HEAD_BYTES = 1 << 20
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))
_GUARDED = re.compile(r"'[=+\-@]")
_MOST_FIELDS = 200  # in one cell's objects. With more, their keys are data and not headers.
_MOST_KEYS = 10_000
# Their first row is the header.
RECORD_SUFFIXES = (".parquet", ".jsonl", ".ndjson", ".manifest", ".json", ".xml")


def clean(cell: str) -> str:
    """Without invisible characters, outer spaces, or the escapes that keep a cell as text."""
    cell = (cell if cell.isascii() else cell.translate(_INVISIBLE)).strip()
    if not cell.startswith(("=", "'")):
        return cell
    if cell.startswith('="') and cell.endswith('"'):  # how exports keep leading zeros
        return cell[2:-1]
    return cell[1:] if _GUARDED.match(cell) else cell


def too_many_rows(path: Path) -> PipelineError:
    return PipelineError(f"{path} is over the limit of {MAX_IMAGES:,} rows. Use a sample.")


def stored_sheets(path: Path, *, head: bool) -> list[Callable[[], Rows]] | None:
    """A way to read each sheet of the file, or None if it is separated text."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PK\3\4":
        status = path.stat()
        sheets = _workbook(path, status.st_size, status.st_ctime_ns)
        return [partial(_numbered, sheet) for sheet in sheets]
    if suffix == ".parquet":
        return [partial(_parquet, path)]
    if suffix in RECORD_SUFFIXES:
        with parsing(path, f"a table in {'XML' if suffix == '.xml' else 'JSON'}"):
            return [partial(_record_rows, path, records_of(read_document(path, head=head)))]
    return None


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Turns a parser's error into one that names the file."""
    try:
        yield
    except (PipelineError, MemoryError):
        raise
    except Exception as error:  # each library has many kinds for a damaged file
        raise PipelineError(f"{path} is not readable as {kind} ({error}). Save it again.") from None


def as_cell(value: Any) -> str:
    """Any value as text. A list gets `|` between its items."""
    if isinstance(value, str):
        return clean(value)
    if value is None or value != value or isinstance(value, bytes):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value)):
        return json.dumps(value, ensure_ascii=False, default=as_cell)  # for `nested_columns`
    if isinstance(value, list):
        return "|".join(map(as_cell, value))
    return str(value)


def nested_columns(name: str, cells: list[str]) -> dict[str, list[str]]:
    """A column for each field of the objects in these cells."""
    fields: dict[str, dict[str, str]] = {}  # by cell
    for cell in dict.fromkeys(cells):
        if (value := parsed_cell(cell)) is not None:
            found = defaultdict(list)
            with suppress(RecursionError):
                for field, leaf in leaves(name, value):
                    found[field].append(as_cell(leaf))
            fields[cell] = {field: "|".join(dict.fromkeys(found[field])) for field in found}
        elif cell:
            fields[cell] = {name: cell}
    names = list({field: None for found in fields.values() for field in found})
    if not 0 < len(names) <= _MOST_FIELDS:
        return {name: cells}
    return {field: [cell and fields[cell].get(field, "") for cell in cells] for field in names}


def _numbered(rows: Sheet) -> Rows:
    return ((line, list(map(as_cell, cells))) for line, cells in enumerate(rows, 1))


@lru_cache(1)  # its first rows are asked for, and then all of them
def _workbook(path: Path, size: int, changed_ns: int) -> list[Sheet]:
    """The size and the time only keep the cache from returning an older file's sheets."""
    with parsing(path, "xlsx"):
        return read_workbook(path)


def _parquet(path: Path) -> Rows:
    from pyarrow.parquet import ParquetFile

    with parsing(path, "Parquet"), ParquetFile(path) as file:
        about, line = file.metadata, 1
        if about.num_rows > MAX_IMAGES:
            raise too_many_rows(path)
        unpacked = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        if unpacked > _MAX_UNPACKED:
            raise PipelineError(f"{path} unpacks to over the limit of 1 GB. Drop unused columns.")
        yield line, list(file.schema_arrow.names)
        for batch in file.iter_batches(4096):
            for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                line += 1
                yield line, list(map(as_cell, cells))


def read_document(path: Path, *, head: bool = False) -> Any:
    """What a file of JSON, JSON Lines or XML holds. Call it within `parsing`."""
    is_whole = path.suffix.lower() in (".json", ".xml")
    if (is_whole or not head) and path.stat().st_size > _MAX_JSON:
        raise PipelineError(f"{path} is over the limit of 256 MB for JSON or XML. Save it as CSV.")
    if path.suffix.lower() == ".xml":
        return from_xml(ElementTree.parse(path).getroot())
    text = read_text(path, None, _HEAD_BYTES if head and not is_whole else None)
    if is_whole or text.startswith("["):
        with suppress(json.JSONDecodeError):
            return json.loads(text)
    if text.count("\n") > MAX_IMAGES:
        raise too_many_rows(path)
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number}: {error.msg}") from None
    return records


def _record_rows(path: Path, records: list[Fields]) -> Rows:
    names = list({name: None for record in records for name in record})
    if len(names) > _MOST_KEYS:
        raise PipelineError(f"{path} has over {_MOST_KEYS:,} different keys. Save it as CSV.")
    yield 0, names
    for line, record in enumerate(records, 1):
        yield line, [as_cell(record.get(name)) for name in names]
