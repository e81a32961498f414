"""A stage's receipt says what was made, and from what. Its marker tells the engines so.

The marker is `done.<fingerprint>`. Snakemake deletes it at will, so the facts are kept beside it.
"""

import os
from contextlib import suppress
from pathlib import Path

from pipeline_alex.dataset.hashing import is_settled
from pipeline_alex.dataset.walk import NO_STAMP, stamp
from pipeline_alex.files import (
    PARTIAL,
    check_format,
    digest,
    digest_file,
    read_json,
    write_json,
    write_text,
)
from pipeline_alex.records import Record, Stored
from pipeline_alex.workspace import SCRATCH, Inputs

_FORMAT = 1
_RECEIPT = "receipt.json"
_LARGE = 1 << 20  # bytes
_TRAINED = ("model.pt", "history.csv")


class Receipt(Record):
    revision: int
    settings: Stored  # its `inputs`
    upstream: dict[str, str]  # the `result` of each stage that it read
    result: str  # a hash of what it made, so an unchanged result sets off nothing
    images: str  # the hash of the raw images, for a clone that has none
    files: dict[str, int]  # their sizes
    hashes: dict[str, str] = {}  # of the same, but for batches and snapshots  # noqa: RUF012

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
        for name, expected in self.hashes.items():
            if _remembered_hash(folder, name) != expected:
                return f"{name} is damaged"
        if self.hashes or not set(_TRAINED) <= self.files.keys():
            return None
        # A receipt from before `hashes` still vouches for the model, through its result.
        is_whole = digest([_remembered_hash(folder, name) for name in _TRAINED]) == self.result
        return None if is_whole else f"{' or '.join(_TRAINED)} is damaged"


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


def file_hashes(folder: Path, expendable: tuple[str, ...]) -> dict[str, str]:
    """Not of its subfolders: batches and snapshots are large, and are checked when read."""
    return {
        path.name: digest_file(path)
        for path in sorted(folder.iterdir())
        if path.is_file() and not path.name.startswith((".", *expendable))
    }


def _remembered_hash(folder: Path, name: str) -> str:
    """A large file is read again only when its stamp has changed, so a no-op stays quick."""
    found = stamp(path := folder / name)
    if found[0] < _LARGE:
        return digest_file(path)
    memo = folder.parents[1] / SCRATCH / "output-hashes" / f"{folder.name}-{name}.json"
    known = read_json(memo)
    if known and known["stamp"] == list(found):
        return str(known["hash"])
    lasts, result = is_settled(found), digest_file(path)
    if lasts:
        with suppress(OSError):  # `status` works in a project that cannot be written
            write_json(memo, {"stamp": found, "hash": result})
    return result
