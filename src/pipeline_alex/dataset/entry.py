"""One file, or one row of an array file, and what became of it."""

from dataclasses import dataclass, fields
from itertools import repeat
from pathlib import Path

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json, write_json
from pipeline_alex.images.box import Box

SPLITS = ("train", "val", "test")
USED = "used"
# Statuses that count towards pack.max_bad.
DAMAGED = frozenset({"empty", "missing", "unreadable", "too_large"})
_FORMAT = 1
# Any other column is stored only if some entry has it off its default.
_FORMAT_1_COLUMNS = "file label split variant role row content status reason scored"
_STORED_NO_ROW = -1


@dataclass(slots=True)
class Entry:
    file: str  # relative to the images' root
    label: str = ""
    split: str = ""
    variant: str = ""
    role: str = ""  # "A" or "B" where the images came as pairs; or "query" or "gallery"
    row: int | None = None  # its place, if the file is an array of images
    content: str = ""  # equal for equal bytes
    status: str = USED
    reason: str = ""
    scored: bool = True
    box: Box | None = None  # the part of the image that is meant

    @property
    def path(self) -> str:
        return self.file if self.row is None else f"{self.file}#{self.row}"

    @property
    def used(self) -> bool:
        return self.status == USED

    def set_aside(self, status: str, reason: str) -> "Entry":
        self.status, self.reason, self.scored = status, reason, False
        return self


def save_entries(path: Path, entries: list[Entry]) -> None:
    columns, blank = {}, Entry("")
    for name in (field.name for field in fields(Entry)):
        values = [getattr(entry, name) for entry in entries]
        if name in _FORMAT_1_COLUMNS.split() or values.count(getattr(blank, name)) < len(values):
            columns[name] = values
    columns["row"] = [_STORED_NO_ROW if row is None else row for row in columns["row"]]
    write_json(path, {"format": _FORMAT, "columns": columns})


def load_entries(path: Path) -> list[Entry]:
    stored, blank = read_json(path), Entry("")
    if stored is None:
        raise PipelineError(f"{path} is missing or damaged. Run `pipeline-alex index --fresh`.")
    check_format(path, stored["format"], _FORMAT)
    columns, names = stored["columns"], [field.name for field in fields(Entry)]
    if unknown := columns.keys() - set(names):
        raise PipelineError(f"{path} has the new column {min(unknown)}. Upgrade pipeline-alex.")
    columns["row"] = [None if row == _STORED_NO_ROW else row for row in columns["row"]]
    if "box" in columns:
        columns["box"] = [box and Box(*box) for box in columns["box"]]
    return list(map(Entry, *(columns.get(name, repeat(getattr(blank, name))) for name in names)))
