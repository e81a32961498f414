"""The guard of every file that a user names as an output.

A command may replace an earlier output of its own kind, and nothing else. The kind is told from
the file's content, so it holds for a file that has been moved, or that an older version wrote.
The exception is an import file, which looks like the shop's own export. The project records those.
"""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pipeline_alex.config.loading import CONFIG_FILE
from pipeline_alex.dataset.hashing import hash_bytes
from pipeline_alex.dataset.table_formats import stored_sheets
from pipeline_alex.dataset.tables import read_table
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, replacing
from pipeline_alex.workspace import SCRATCH, Project

_RUNNERS_UP = r"(,label_\d+,confidence_\d+)*"
_EXPORTED = Path(SCRATCH, "exported")  # a line for each file that `export labels` has written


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


def check_export(project: Project, out: Path, folder: Path) -> None:
    """For an import file, and the folder of its photos."""
    if project.is_among_images(out):
        raise PipelineError(f"{out} would lie among your images. Name another file to write.")
    check_output(out, "export labels")
    if not os.path.lexists(folder):
        return
    exported = _exported()
    if (
        folder.is_symlink()
        or not folder.is_dir()
        or any(
            not (file.is_file() and _signature(file.name, file.read_bytes()) in exported)
            for file in _visible_in(folder)
        )
    ):
        raise PipelineError(
            f"{folder} is where the photos would go, and it is not as `export labels` left it. "
            "Name another file to write, or delete this folder first."
        )
    root, inside = project.scan.listing.root, folder.resolve()
    names = {file.name for file in _visible_in(folder)}
    files = (entry.file for entry in project.scan.parsed_names.entries)
    if any(os.path.basename(f) in names and (root / f).resolve().parent == inside for f in files):
        raise PipelineError(f"{folder} is an input of this project. Name another file to write.")


def replace_export(
    out: Path, text: str, folder: Path, photos: Iterable[tuple[Path, bytes]]
) -> None:
    """Each file is recorded first, so that an interrupted export can be replaced."""
    stale = set(_visible_in(folder))
    for path, data in chain(photos, [(out, text.encode(errors="backslashreplace"))]):
        _EXPORTED.parent.mkdir(exist_ok=True)
        with _EXPORTED.open("a") as record:
            record.write(_signature(path.name, data) + "\n")
        with replacing(path) as partial:
            partial.write_bytes(data)
        stale.discard(path)
    for path in stale:
        path.unlink()
    with suppress(OSError):  # unless it is empty
        folder.rmdir()


def _visible_in(folder: Path) -> list[Path]:
    return list(folder.glob("[!.]*"))


def _exported() -> set[str]:
    return set(_EXPORTED.read_text().split()) if _EXPORTED.is_file() else set()


def _signature(name: str, data: bytes) -> str:
    return digest([name, hash_bytes(data).digest])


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
    """Tells a CSV file by its header and some columns' cells, even after a spreadsheet saved it."""

    def is_header(row: list[str], _: list[str]) -> int:
        return 1 if re.fullmatch(header, ",".join(row)) else -1  # -1: it must be the first row

    def fits(path: Path) -> bool:
        if stored_sheets(path, head=True) is not None:  # a workbook or JSON
            return False
        read_table(path, is_header, header, head=True)  # so that another large file is not read
        table = read_table(path, is_header, header)
        return all(re.fullmatch(cells[name], cell) for name in cells for cell in table.cells(name))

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


_NUMBER = r"[-+.,eE\d]+"
_IS_OUTPUT: dict[str, Callable[[Path], bool]] = {
    "assign": _table(
        f"path,label,confidence,decision{_RUNNERS_UP},new_name",
        decision="known|new|unsure",
        newname=r"\S*",
    ),
    "predict": _table(f"path,label,confidence{_RUNNERS_UP}", confidence=_NUMBER),
    "group": _table("path,group", group=r"\d+"),
    "similar": _table("label,similar,rank,cosine", rank=r"\d+", cosine=_NUMBER),
    "search": _is_search_result,
    "search --draw": _is_drawing,
    "embed": _is_embeddings,
    "export labels": lambda path: _signature(path.name, path.read_bytes()) in _exported(),
    "export onnx": _is_onnx_export,
    # A model is never replaced: nothing tells an exported one from the only copy of another.
    "export model": lambda path: False,
}
