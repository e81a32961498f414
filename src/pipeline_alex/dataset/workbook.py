"""Reading an xlsx workbook, with each cell as the spreadsheet shows it."""

import re
import warnings
import zipfile
from datetime import datetime, time
from pathlib import Path
from typing import Any

from pipeline_alex.errors import PipelineError

_MAX_XML_BYTES = 1 << 28  # once loaded, a sheet takes about ten times the size of its XML
_MAX_CELLS = 10_000_000

Sheet = list[list[Any]]  # its rows, from the first


def read_workbook(path: Path) -> list[Sheet]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        members = zipfile.ZipFile(file).infolist()
        if sum(m.file_size for m in members if m.filename.endswith(".xml")) > _MAX_XML_BYTES:
            raise PipelineError(f"{path} unpacks to over the limit of 256 MB. Save it as CSV.")
        warnings.simplefilter("ignore")  # of features that would be lost if it were saved
        # The faster read-only mode does not report merged cells.
        book = openpyxl.load_workbook(file, data_only=True, keep_links=False)
    if not book.worksheets:
        raise PipelineError(f"{path} has no sheet that can be read. Save it as plain xlsx or CSV.")
    return [_read_sheet(sheet, path) for sheet in book.worksheets]


def _read_sheet(sheet: Any, path: Path) -> Sheet:
    if sheet.max_row * sheet.max_column > _MAX_CELLS:
        raise PipelineError(
            f"{path} has a sheet that spans over {_MAX_CELLS:,} cells ({sheet.dimensions}). "
            "Delete any stray cell or formatting far from the table, or save it as CSV."
        )
    rows = [[_shown_value(cell) for cell in cells] for cells in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # such a cell applies to each row that it spans
        first, *others = rows[merged.min_row - 1 : merged.max_row]
        for row in others:
            row[merged.min_col - 1] = first[merged.min_col - 1]
    return rows


def _shown_value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":  # an error such as #N/A
        return None
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")  # openpyxl leaves a carriage return escaped
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date()
    is_whole_number = type(value) in (int, float) and value % 1 == 0
    if is_whole_number and re.fullmatch("00+", cell.number_format):
        return str(int(value)).zfill(len(cell.number_format))  # 7 in the format 000 shows as 007
    return value
