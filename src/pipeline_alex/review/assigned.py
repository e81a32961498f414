"""Reading the table that `assign` wrote, even after a spreadsheet has saved it."""

import os
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from pipeline_alex.console import log
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.filed import filed_path
from pipeline_alex.dataset.hashing import Content, FileKind
from pipeline_alex.dataset.tables import header_key, read_table
from pipeline_alex.errors import PipelineError
from pipeline_alex.matching.assignment import DECISIONS
from pipeline_alex.review.answering import Shown
from pipeline_alex.text import counted

MOST_PHOTOS = 20_000
_NEEDED = ("path", "label", "decision")


@dataclass(frozen=True)
class AssignedPhoto:
    file: Path  # the original
    path: str  # of its copy in the project, which the corrections name
    label: str
    decision: str
    new_name: str

    @property
    def hash(self) -> str:
        return Path(self.path).stem

    @property
    def content(self) -> str:
        return Content(FileKind.IMAGE, self.hash).stored()

    @property
    def shown(self) -> Shown:
        return Shown(Path(), Entry(str(self.file), content=self.content))


def read_assigned(path: Path) -> list[AssignedPhoto]:
    """Each photo once, however many files hold it. One that has gone is reported and left out."""
    if not path.is_file():
        raise PipelineError(f"{path} does not exist. Name the file that `assign --out` wrote.")
    table = read_table(path, _is_header, "path, label and decision, as `assign` writes them")
    if len(table.lines) > MOST_PHOTOS:
        raise PipelineError(
            f"{path} lists {len(table.lines):,} photos, and review takes up to {MOST_PHOTOS:,}. "
            "Assign a part of them at a time."
        )
    photos: dict[str, AssignedPhoto] = {}
    missing = []
    rows = zip(*map(table.cells, (*_NEEDED, "newname")), strict=True)
    for row, (written, label, decision, new_name) in enumerate(rows):
        if (decision := decision.lower()) not in DECISIONS:
            raise PipelineError(
                f"{table.location(row)}: the decision {decision!r} is not one of "
                f"{', '.join(DECISIONS)}. Correct it, or run assign again."
            )
        if file := _file_at(written, path.parent):
            copy = filed_path(file)
            photos.setdefault(copy, AssignedPhoto(file, copy, label, decision, new_name))
        else:
            missing.append(f"{written} ({table.location(row)})")
    if not table.lines:
        raise PipelineError(f"{path} lists no photos. Run assign again.")
    if missing:
        problem = (
            f"{counted(len(missing), 'photo')} of {len(table.lines):,} cannot be found, such as "
            f"{missing[0]}. Put them back, or run assign again on where they are now."
        )
        if not photos:
            raise PipelineError(problem)
        log.warning(f"{problem} They are left out.")
    return list(photos.values())


def _file_at(written: str, table_folder: Path) -> Path | None:
    """A relative path starts where `assign` ran: here, or else where the table is."""
    # Copying to or from a Mac can change how a name's accents are encoded.
    names = (written, normalize("NFC", written), normalize("NFD", written))
    files = (folder / name for folder in (Path(), table_folder) for name in names)
    return next(filter(os.path.isfile, files), None)


def _is_header(cells: list[str], _: list[str]) -> int:
    return set(_NEEDED) <= set(map(header_key, cells))
