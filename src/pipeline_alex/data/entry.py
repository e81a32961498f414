"""One file, or one row of an array file, and what became of it."""

from dataclasses import dataclass, fields
from pathlib import Path

from pipeline_alex.files import check_format, read_json, write_json

SPLITS = ("train", "val", "test")
USED = "used"
# Statuses that count towards pack.max_bad.
DAMAGED = frozenset({"empty", "missing", "unreadable", "too_large"})
_FORMAT = 1


@dataclass(slots=True)
class Entry:
    file: str  # relative to the images' root
    label: str = ""
    split: str = ""
    variant: str = ""
    role: str = ""  # "A" or "B" where the source came as pairs
    row: int = -1  # its place in an array file
    content: str = ""  # a hash of its bytes
    status: str = USED
    reason: str = ""
    scored: bool = True

    @property
    def path(self) -> str:
        return self.file if self.row < 0 else f"{self.file}#{self.row}"

    @property
    def used(self) -> bool:
        return self.status == USED

    def set_aside(self, status: str, reason: str) -> "Entry":
        self.status, self.reason, self.scored = status, reason, False
        return self


def save_entries(path: Path, entries: list[Entry]) -> None:
    columns = {f.name: [getattr(entry, f.name) for entry in entries] for f in fields(Entry)}
    write_json(path, {"format": _FORMAT, "columns": columns})


def load_entries(path: Path) -> list[Entry]:
    stored = read_json(path)
    check_format(path, stored["format"], _FORMAT)
    return list(map(Entry, *(stored["columns"][f.name] for f in fields(Entry))))
