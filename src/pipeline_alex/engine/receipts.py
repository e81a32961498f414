"""A stage's receipt says what was made, and from what. Its marker tells the engines so.

The marker is `done.<fingerprint>`. Snakemake deletes it at will, so the facts are kept beside it.
"""

import os
from pathlib import Path

from pipeline_alex.dataset.walk import NO_STAMP, stamp
from pipeline_alex.files import PARTIAL, check_format, read_json, write_json, write_text
from pipeline_alex.records import Record, Stored
from pipeline_alex.workspace import Inputs

_FORMAT = 1
_RECEIPT = "receipt.json"


class Receipt(Record):
    revision: int
    settings: Stored  # its `inputs`
    upstream: dict[str, str]  # the `result` of each stage that it read
    result: str  # a hash of what it made, so an unchanged result sets off nothing
    images: str  # the hash of the raw images, for a clone that has none
    files: dict[str, int]

    @classmethod
    def read(cls, folder: Path) -> "Receipt | None":
        if not isinstance(stored := read_json(folder / _RECEIPT), dict):
            return None
        check_format(folder / _RECEIPT, stored.pop("format", None), _FORMAT)
        return cls.from_stored(stored, folder / _RECEIPT)

    @property
    def inputs(self) -> Inputs:
        return Inputs.from_stored(self.settings)

    def issue(self, folder: Path, fingerprint: str) -> None:
        withdraw_markers(folder)
        write_json(folder / _RECEIPT, {"format": _FORMAT, **self.stored()}, indent=1)
        write_text(marker(folder, fingerprint), fingerprint + "\n")

    def damaged_file(self, folder: Path, expendable: tuple[str, ...]) -> str | None:
        for name, size in self.files.items():
            found = stamp(os.path.join(folder, name))
            if found == NO_STAMP and not name.startswith(expendable):
                return f"{name} is missing"
            if found != NO_STAMP and found[0] != size:
                return f"{name} is damaged"
        return None


def marker(folder: Path, fingerprint: str) -> Path:
    return folder / f"done.{fingerprint}"


def withdraw_markers(folder: Path) -> None:
    for path in folder.glob("done.*"):
        path.unlink(missing_ok=True)


def withdraw(folder: Path) -> None:
    """From here until the next receipt, nothing in the folder is trusted."""
    withdraw_markers(folder)
    (folder / _RECEIPT).unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    for leftover in folder.rglob(f".*{PARTIAL}"):
        leftover.unlink(missing_ok=True)


def file_sizes(folder: Path) -> dict[str, int]:
    return {
        path.relative_to(folder).as_posix(): path.stat().st_size
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not path.name.startswith(".")
    }
