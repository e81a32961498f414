"""Adding rows to the corrections and taking them back. No other line of the file is touched."""

import csv
import io
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.dataset.corrections import COLUMNS, Correction, corrections_table, spelling
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import csv_lines, replacing, write_csv


class AnswerFile:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise PipelineError(
                f"index.corrections is {path}, and review writes only CSV. Save it as a .csv "
                "file, and name that."
            )
        self.path = path

    def add(self, rows: Sequence[Correction]) -> None:
        """In one write, which is on the disk when this returns."""
        text = self._plain_text()
        ending = "\r\n" if "\r\n" in text else "\n"
        lines = [line.removesuffix("\n") + ending for line in csv_lines(rows)]
        if not text.endswith("\n"):
            lines.insert(0, ending)
        added, size = "".join(lines).encode(), len(text.encode())
        with self.path.open("ab", buffering=0) as file:
            if file.write(added) < len(added):  # half a row would be another answer
                file.truncate(size)
                raise PipelineError(f"{self.path} cannot be written. Free some disk space.")
            os.fsync(file.fileno())

    def remove(self, rows: Sequence[Correction]) -> None:
        """The last row that equals each of these."""
        lines = io.StringIO(self._plain_text(), newline="").readlines()
        reader, start, last = csv.reader(lines), 0, {}
        for cells in reader:
            row = Correction(*map(spelling, [*cells, "", "", ""][:3]))
            last[row] = range(start, reader.line_num)  # a quoted cell may span lines
            start = reader.line_num
        gone = {number for row in rows for number in last.get(row, ()) if number}
        with replacing(self.path.resolve(), durable=True) as partial:
            partial.write_bytes("".join(x for n, x in enumerate(lines) if n not in gone).encode())

    def _plain_text(self) -> str:
        """A file that a spreadsheet has saved in its own way is first written anew."""
        with suppress(FileNotFoundError, UnicodeError):
            text = self.path.read_bytes().decode()
            header = text.removeprefix("\ufeff").partition("\n")[0].removesuffix("\r")
            if "\r" not in header and tuple(header.lower().split(",")[:3]) == COLUMNS:
                return text
        header_cells, columns = list(COLUMNS), []
        if table := corrections_table(self.path):
            others = [column for column in table.columns if column.key not in COLUMNS]
            header_cells += (column.name for column in others)
            columns = [*map(table.cells, COLUMNS), *(column.values for column in others)]
            copy = shutil.copy2(self.path, self.path.with_name(f"{self.path.name}.before-review"))
            log.info(f"{self.path} is now plain CSV in UTF-8. As it was, it is kept in {copy}")
        write_csv(self.path.resolve(), header_cells, zip(*columns, strict=True))
        return self.path.read_bytes().decode()
