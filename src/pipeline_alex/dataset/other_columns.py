"""A table's other columns, stored apart so that editing them changes no batch and no model."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json, write_json

COLUMNS = "columns.json"
_FORMAT = 1

Columns = dict[str, list[str]]  # a value for each image, "" where there is none


def column_names(entries: Iterable[Entry]) -> list[str]:
    return list({name: None for entry in entries for name in entry.columns})


def columns_of(entries: Sequence[Entry]) -> Columns:
    return {name: [e.columns.get(name, "") for e in entries] for name in column_names(entries)}


def save_columns(folder: Path, entries: Sequence[Entry]) -> None:
    if columns := columns_of(entries):
        write_json(folder / COLUMNS, {"format": _FORMAT, "columns": columns})
    else:
        (folder / COLUMNS).unlink(missing_ok=True)


def load_columns(folder: Path, count: int) -> Columns:
    if not (path := folder / COLUMNS).exists():
        return {}
    if stored := read_json(path):
        check_format(path, stored["format"], _FORMAT)
        if all(len(values) == count for values in stored["columns"].values()):
            return dict(stored["columns"])
    raise PipelineError(f"{path} is damaged. Run `pipeline-alex {folder.name} --fresh`.")
