"""logs/assign.jsonl: how many photos each run of `assign` found known, unsure and new."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import NonNegativeInt

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, write_text
from pipeline_alex.records import Record

ASSIGN_LOG = Path("logs/assign.jsonl")
_FORMAT = 1
_KEPT_RUNS = 1000


class AssignRun(Record):
    time: str
    model: str  # the hash of its model.pt, also for a release
    precision: float
    photos: str  # a hash of the files' paths, sizes and times, to tell a repeated run
    decisions: dict[str, NonNegativeInt]


def add_run(path: Path, run: AssignRun) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("a", encoding="utf-8") as file:  # several runs may append at once
        file.write(json.dumps({"format": _FORMAT, **run.stored()}) + "\n")
    if len(lines := _lines(path)) > 2 * _KEPT_RUNS:
        write_text(path, "".join(lines[-_KEPT_RUNS:]))


def read_runs(path: Path) -> list[AssignRun]:
    """Oldest first. It is only a log, so a damaged line is passed over."""
    runs = []
    for line in _lines(path):
        try:
            stored = json.loads(line)
            version = stored.pop("format")
        except (ValueError, AttributeError, KeyError, TypeError):
            continue
        check_format(path, version, _FORMAT)
        with suppress(PipelineError):
            runs.append(AssignRun.from_stored(stored, path))
    return runs


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    return path.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
