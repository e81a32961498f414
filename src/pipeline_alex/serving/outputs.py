"""The guard of every file that a user names as an output.

A command may replace an earlier output of its own kind, and nothing else. The kind is told from
the file's content, so it holds for a file that has been moved, or that an older version wrote.
"""

import csv
import json
import os
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pipeline_alex.config.loading import CONFIG_FILE
from pipeline_alex.errors import PipelineError
from pipeline_alex.workspace import Project

_RUNNERS_UP = r"(,label_\d+,confidence_\d+)*"
_LONGEST_HEADER = 1 << 20


def check_output(out: Path | None, command: str) -> None:
    """`command` is a key of `_IS_OUTPUT`. Call this before any work."""
    if out is None:
        return
    if _is_read_by_project(out):
        raise PipelineError(f"{out} is an input of this project. Name another file to write.")
    if not os.path.lexists(out):
        return
    if out.is_file():
        if out.stat().st_size == 0:  # as `mktemp` leaves it
            return
        with suppress(Exception):  # each parser has errors of its own for another kind of file
            if _IS_OUTPUT[command](out):
                return
    raise PipelineError(
        f"{out} exists, and is not an earlier output of `{command}`. Name another file to write, "
        "or delete this one first."
    )


def _is_read_by_project(out: Path) -> bool:
    """An earlier output can have become the project's table, and its corrections can be empty."""
    if not CONFIG_FILE.is_file():
        return False
    with suppress(PipelineError):  # a command that is given its model needs no working project
        project, target = Project.open(), out.resolve()
        if target == project.path(project.config.index.corrections).resolve():
            return True
        if out.is_file() and out.suffix.lower() == ".csv":
            scan = project.scan
            return any((scan.listing.root / n).resolve() == target for n in scan.parsed_names.read)
    return False


def _table(header: str, **cells: str) -> Callable[[Path], bool]:
    """Tells a CSV file as we write it, by patterns for its header and for some columns' cells."""

    def fits(path: Path) -> bool:
        with path.open(newline="", encoding="utf-8") as file:
            if not re.fullmatch(header + "\n", file.readline(_LONGEST_HEADER)):
                return False
            file.seek(0)
            return all(
                None not in row and all(re.fullmatch(cells[name], row[name]) for name in cells)
                for row in csv.DictReader(file)
            )

    return fits


def _is_search_result(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return _table(r"query,rank,label,probability,cosine,path(,.*)?", rank=r"\d+")(path)
    queries = json.loads(path.read_bytes())
    return bool(queries) and all(query.keys() == {"query", "results"} for query in queries)


def _is_embeddings(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["embeddings.npy", "paths.npy"]


def _is_drawing(path: Path) -> bool:
    from pipeline_alex.serving.drawing import is_drawing

    return is_drawing(path)


def _is_onnx_export(path: Path) -> bool:
    import onnx

    model = onnx.load(path, "protobuf", load_external_data=False)
    return {"classes", "size", "resize"} <= {entry.key for entry in model.metadata_props}


_NUMBER = r"[-+.e\d]+"
_IS_OUTPUT: dict[str, Callable[[Path], bool]] = {
    "assign": _table(
        f"path,label,confidence,decision{_RUNNERS_UP},new_name", decision="known|new|unsure"
    ),
    "predict": _table(f"path,label,confidence{_RUNNERS_UP}", confidence=_NUMBER),
    "group": _table("path,group", group=r"\d+"),
    "similar": _table("label,similar,rank,cosine", rank=r"\d+", cosine=_NUMBER),
    "search": _is_search_result,
    "search --draw": _is_drawing,
    "embed": _is_embeddings,
    "export onnx": _is_onnx_export,
    # A model is never replaced: nothing tells an exported one from the only copy of another.
    "export model": lambda path: False,
}
