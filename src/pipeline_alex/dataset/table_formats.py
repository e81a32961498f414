"""Tables that are not separated text: xlsx, Parquet, JSON Lines and JSON."""

import json
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import Any

from pipeline_alex.dataset.entry import MAX_IMAGES
from pipeline_alex.dataset.walk import has_image_suffix
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import read_text

Rows = Iterator[tuple[int, list[str]]]  # line number, cells
_MAX_UNPACKED = 1 << 30
_MAX_JSON = 1 << 28  # parsed, it takes ten times as much
_MAX_CELLS = 30_000_000
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^<>/]*>(?!</)')
_HEAD_BYTES = 1 << 20
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))
_GUARDED = re.compile(r"'[=+\-@]")
COCO_BOX = ("bbox_x", "bbox_y", "bbox_w", "bbox_h")


def clean(cell: str) -> str:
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
    if suffix in (".jsonl", ".ndjson", ".json"):
        return [partial(_record_rows, _records(path, head))]
    return None


@contextmanager
def _parsing(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (PipelineError, MemoryError):
        raise
    except Exception as error:  # each library has many kinds for a damaged file
        raise PipelineError(f"{path} is not readable as {kind} ({error}). Save it again.") from None


def _text(value: Any) -> str:
    if isinstance(value, str):
        return clean(value)
    if value is None or value != value or isinstance(value, bytes):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list):
        return "|".join(map(_text, value))
    if isinstance(value, dict):  # Hugging Face keeps an image as {bytes, path}
        return _text(value.get("path") or value.get("src"))
    return str(value)


def _numbered(rows: list[list[Any]]) -> Rows:
    return ((line, list(map(_text, cells))) for line, cells in enumerate(rows, 1))


@lru_cache(1)  # its head is asked for first, and then the whole
def _workbook(path: Path, *stamp: int) -> list[list[list[Any]]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    with _parsing(path, "xlsx"), zipfile.ZipFile(path) as archive, path.open("rb") as file:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED:
            raise PipelineError(f"{path} unpacks to over the limit of 1 GB. Save it as CSV.")
        for name in archive.namelist():
            if name.startswith("xl/worksheets/") and _area(archive.read(name)) > _MAX_CELLS:
                raise PipelineError(
                    f"{path} has a sheet that spans over {_MAX_CELLS:,} cells. Delete any stray "
                    "cell far from the table, or save it as CSV."
                )
        book, sheets = CalamineWorkbook.from_filelike(file), {}
        for about in book.sheets_metadata:
            if about.typ == SheetTypeEnum.WorkSheet:
                sheets[about.name] = book.get_sheet_by_name(about.name)
        values = {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items()}
        if "xl/styles.xml" in archive.namelist():
            _pad_zeros(archive, list(values.values()))
        for name, rows in values.items():
            for (top, left), (bottom, _) in sheets[name].merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
    return list(values.values())


def _area(sheet: bytes) -> int:
    """Up to its furthest value. calamine takes memory for every cell in between."""
    width = height = 0
    for found in _FILLED_CELL.finditer(sheet):
        width = max(width, reduce(lambda number, letter: 26 * number + letter - 64, found[1], 0))
        height = max(height, int(found[2]))
    return width * height


def _pad_zeros(archive: zipfile.ZipFile, sheets: list[list[list[Any]]]) -> None:
    """7 in the format 000 shows as 007. calamine reads no styles, so openpyxl is asked for them."""
    styles = archive.read("xl/styles.xml")
    if not re.search(rb'formatCode="00+"', styles):
        return
    import io

    import openpyxl

    # openpyxl refuses the empty <fill/> that some exporters write.
    styles = re.sub(rb"<fill\s*/>|<fill>\s*</fill>", b"<fill><patternFill/></fill>", styles)
    with zipfile.ZipFile(mended := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, styles if name == "xl/styles.xml" else archive.read(name))
    book = openpyxl.load_workbook(mended, read_only=True, data_only=True)
    for sheet, rows in zip(book.worksheets, sheets, strict=True):
        sheet.reset_dimensions()  # some writers state a wrong size
        for cells, values in zip(sheet.iter_rows(), rows, strict=False):
            for place, cell in enumerate(cells[: len(values)]):
                if type(cell.value) in (int, float) and re.fullmatch("00+", cell.number_format):
                    values[place] = _text(cell.value).zfill(len(cell.number_format))


def _parquet(path: Path) -> Rows:
    from pyarrow.parquet import ParquetFile

    with _parsing(path, "Parquet"), ParquetFile(path) as file:
        about, line = file.metadata, 1
        if about.num_rows > MAX_IMAGES:
            raise too_many_rows(path)
        unpacked = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        if unpacked > _MAX_UNPACKED:
            raise PipelineError(f"{path} unpacks to over the limit of 1 GB. Drop unused columns.")
        yield line, list(file.schema_arrow.names)
        for batch in file.iter_batches(4096):
            for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                yield (line := line + 1), list(map(_text, cells))


def _records(path: Path, head: bool) -> list[dict[str, Any]]:
    is_whole = path.suffix.lower() == ".json"
    if (is_whole or not head) and path.stat().st_size > _MAX_JSON:
        raise PipelineError(f"{path} is over the limit of 256 MB for JSON. Save it as CSV.")
    text = read_text(path, None, _HEAD_BYTES if head and not is_whole else None)
    with _parsing(path, "a table in JSON"):
        records = None
        with suppress(json.JSONDecodeError):
            records = json.loads(text) if is_whole or text.startswith("[") else None
        if records is None:
            if text.count("\n") > MAX_IMAGES:
                raise too_many_rows(path)
            records = []
            for number, line in enumerate(text.split("\n"), 1):
                try:
                    records += [json.loads(line)] if line.strip() else []
                except json.JSONDecodeError as error:
                    raise ValueError(f"line {number}: {error.msg}") from None
        if isinstance(records, dict) and "images" in records:
            records = _coco(records)
        elif isinstance(records, dict) and any(map(has_image_suffix, records)):
            records = [
                {"path": name} | (about if isinstance(about, dict) else {"label": about})
                for name, about in records.items()
            ]
        if not all(isinstance(record, dict) for record in records):
            raise ValueError("it is not a list of records")
        return [row for record in records for row in _row_for_each_object(record)]


def _coco(whole: dict[str, Any]) -> list[dict[str, Any]]:
    files = {image["id"]: image["file_name"] for image in whole["images"]}
    names = {category["id"]: category["name"] for category in whole.get("categories", ())}
    return [
        {"file_name": files[found["image_id"]], "label": names[found["category_id"]]}
        | dict(zip(COCO_BOX, found.get("bbox") or (), strict=False))
        for found in whole.get("annotations", ())
    ] or [{"file_name": file} for file in files.values()]


def _row_for_each_object(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Hugging Face lists an image's boxes and their classes under `objects`."""
    if not isinstance(objects := record.get("objects"), dict) or not objects.get("bbox"):
        return [record]
    labels = objects.get("category") or objects.get("categories") or objects["label"]
    return [
        record | {"label": label} | dict(zip(COCO_BOX, box, strict=True))
        for label, box in zip(labels, objects["bbox"], strict=True)
    ]


def _record_rows(records: list[dict[str, Any]]) -> Rows:
    names = list({name: None for record in records for name in record})
    yield 0, names
    for line, record in enumerate(records, 1):
        yield line, [_text(record.get(name)) for name in names]
