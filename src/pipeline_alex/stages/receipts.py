"""A stage's receipt says what was made, and from what. Its marker tells the engines so.

The marker is `done.<fingerprint>`. Snakemake deletes it at will, so the facts are kept beside it.
"""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline_alex.data.walk import stamp
from pipeline_alex.files import PARTIAL, check_format, read_json, write_json, write_text

_FORMAT = 1
_RECEIPT = "receipt.json"


@dataclass(frozen=True)
class Receipt:
    revision: int
    settings: dict[str, Any]
    upstream: dict[str, str]  # the `result` of each stage that it read
    result: str  # a hash of what it made, so an unchanged result sets off nothing
    images: str  # the hash of the raw images, for a clone that has none
    files: dict[str, int]

    def damaged_file(self, folder: Path) -> str | None:
        for name, size in self.files.items():
            if (found := stamp(os.path.join(folder, name))[0]) != size:
                return f"{name} is {'missing' if found < 0 else 'damaged'}"
        return None


def marker(folder: Path, fingerprint: str) -> Path:
    return folder / f"done.{fingerprint}"


def read_receipt(folder: Path) -> Receipt | None:
    stored = read_json(folder / _RECEIPT)
    if stored is None:
        return None
    check_format(folder / _RECEIPT, stored.pop("format", None), _FORMAT)
    return Receipt(**stored)


def issue(folder: Path, receipt: Receipt, fingerprint: str) -> None:
    withdraw_markers(folder)
    write_json(folder / _RECEIPT, {"format": _FORMAT, **asdict(receipt)}, indent=1)
    write_text(marker(folder, fingerprint), fingerprint + "\n")


def withdraw_markers(folder: Path) -> None:
    for path in folder.glob("done.*"):
        path.unlink(missing_ok=True)


def withdraw(folder: Path) -> None:
    """Before any work: from here until the next receipt, nothing in the folder is trusted."""
    withdraw_markers(folder)
    (folder / _RECEIPT).unlink(missing_ok=True)
    for leftover in folder.rglob(f".*{PARTIAL}"):
        leftover.unlink(missing_ok=True)


def file_sizes(folder: Path) -> dict[str, int]:
    return {
        path.relative_to(folder).as_posix(): path.stat().st_size
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not path.name.startswith(".")
    }
