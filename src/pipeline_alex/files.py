"""Writing files so that a reader sees the old one or the new one, never half of either."""

import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import xxhash

from pipeline_alex.errors import PipelineError

PARTIAL = ".partial"
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        yield partial
        if durable:
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is not None:
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any, *, indent: int | None = None) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The file's value, or None if it is missing or cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write_array(path: Path, array: Any) -> None:
    import io

    import numpy as np

    # numpy writing straight to a file hides the errno of a full disk.
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    with replacing(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(csv_lines(chain([header], rows)))


def csv_lines(rows: Iterable[Sequence[object]], guard: str = "'") -> Iterator[str]:
    """`guard` goes before a cell that a spreadsheet would run as a formula."""
    # The writer quotes only the line breaks that its own ending holds, so that stays \r\n.
    writer = csv.writer(SimpleNamespace(write=lambda line: line[:-2] + "\n"))
    return (writer.writerow([_as_text(cell, guard) for cell in row]) for row in rows)


def _as_text(cell: object, guard: str) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return guard + cell
    return cell


def home_expanded(path: str | Path) -> Path:
    """`~` as a shell reads it: the name of a user who does not exist stays as it is."""
    return Path(os.path.expanduser(path))


def cache_folder() -> Path:
    """For what all of a user's projects share."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pipeline-alex"


def digest(value: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def digest_file(path: Path) -> str:
    hasher = xxhash.xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()


def check_format(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int) or found > newest:
        raise PipelineError(
            f"{path} has format version {found}, and this pipeline-alex reads up to {newest}. "
            "Upgrade pipeline-alex."
        )
