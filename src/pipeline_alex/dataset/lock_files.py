"""The files in config/ that `index` keeps, as JSON Lines, which git can diff."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, replacing
from pipeline_alex.records import Stored

_FORMAT = 1


def read_lock_file(path: Path) -> tuple[Stored, list[Any]]:
    """The header and the rows. Both are empty if there is no file."""
    if not path.is_file():
        return {}, []
    try:
        lines = filter(None, path.read_bytes().splitlines())
        header, *rows = json.loads(b"[" + b",".join(lines) + b"]")
        check_format(path, header["format"], _FORMAT)
    except (ValueError, TypeError, KeyError):
        raise damaged(path) from None
    return header, rows


def write_lock_file(path: Path, header: Stored, rows: Iterable[object]) -> None:
    with replacing(path, durable=True) as partial, partial.open("w") as file:
        file.write(json.dumps({"format": _FORMAT, **header}) + "\n")
        file.writelines(json.dumps(row) + "\n" for row in rows)


def damaged(path: Path) -> PipelineError:
    return PipelineError(
        f"{path} is damaged, or holds a merge conflict. Restore it with `git checkout HEAD -- "
        f"{path}`, or delete it to go on from the last run's results."
    )
