"""A stage's receipt says what was made, and from what. Its marker tells the engines so.

The marker is `done.<fingerprint>`. Snakemake deletes it at will, so the receipt is a separate file.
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
_CACHED_FROM_BYTES = 1 << 20
_TRAINED = ("model.pt", "history.csv")


class Receipt(Record):
    revision: int
    settings: Stored  # its `inputs`
    upstream: dict[str, str]  # the `result` of each stage that it read
    result: str  # a hash of what it made, so that an unchanged result reruns no later stage
    images: str  # the hash of the raw images, for a clone that has none
    files: dict[str, int]  # their sizes
    hashes: dict[str, str] = {}  # of those files, except batches and snapshots  # noqa: RUF012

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

    def damaged_file(self, folder: Path, deletable: tuple[str, ...]) -> str | None:
        for name, size in self.files.items():
            found = stamp(os.path.join(folder, name))
            if found == NO_STAMP and not name.startswith(deletable):
                return f"{name} is missing"
            if found != NO_STAMP and found[0] != size:
                return f"{name} is damaged"
        for name, expected in self.hashes.items():
            if _cached_hash(folder, name) != expected:
                return f"{name} is damaged"
        if self.hashes or not set(_TRAINED) <= self.files.keys():
            return None
        # An older receipt has no `hashes`, but the `result` of `train` is a hash of these files.
        is_whole = digest([_cached_hash(folder, name) for name in _TRAINED]) == self.result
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


def file_hashes(folder: Path, deletable: tuple[str, ...]) -> dict[str, str]:
    """Subfolders are left out: batches and snapshots are large, and are checked when read."""
    return {
        path.name: digest_file(path)
        for path in sorted(folder.iterdir())
        if path.is_file() and not path.name.startswith((".", *deletable))
    }


def _cached_hash(folder: Path, name: str) -> str:
    """A large file is hashed again only when its size, times or inode change, to plan quickly.

    `hash_files` cannot serve here: its hashes have 128 bits, and stored receipts hold 64.
    """
    found = stamp(path := folder / name)
    if found[0] < _CACHED_FROM_BYTES:
        return digest_file(path)
    cache = folder.parents[1] / SCRATCH / "output-hashes" / f"{folder.name}-{name}.json"
    known = read_json(cache)
    if known and known["stamp"] == list(found):
        return str(known["hash"])
    can_cache = is_settled(found)
    result = digest_file(path)
    if can_cache:
        with suppress(OSError):  # `status` works in a project that cannot be written
            write_json(cache, {"stamp": found, "hash": result})
    return result
