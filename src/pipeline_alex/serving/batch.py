"""From the files and folders that a user names to embeddings and predictions on disk."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.console import log
from pipeline_alex.dataset.layouts.folders import image_files
from pipeline_alex.dataset.walk import walk
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import replacing, write_csv
from pipeline_alex.images.box import Box
from pipeline_alex.serving.model import Model, RunModel
from pipeline_alex.text import counted

NOTHING_READ = "none of the images could be read. The warnings above say why."


def find_images(places: Iterable[Path], out: Path | None = None) -> list[str]:
    """`out` is what will be written, which must not be one of them."""
    paths: list[str] = []
    for place in places:
        if place.is_dir():
            found = image_files(walk(place))
            if not found:
                raise PipelineError(f"{place} holds no images. Check the path.")
            paths += (os.path.join(place, name) for name in found)
        elif place.exists():
            paths.append(str(place))
        else:
            raise PipelineError(f"{place} does not exist. Name image files or folders.")
    if out and out.exists() and any(os.path.exists(p) and out.samefile(p) for p in paths):
        raise PipelineError(f"{out} is one of the images. Name another file to write.")
    return list(dict.fromkeys(paths))


def run_on_files(
    model: Model, run: RunModel, paths: list[str], box: Box | None = None
) -> tuple[list[str], NDArray[Any]]:
    """Those that can be read, and a row for each."""
    read: list[str] = []
    for chunk in model.stream(paths, run, lambda path: model.read_file(path, box)):
        if not read:
            rows = np.empty((len(paths), *chunk.values.shape[1:]), chunk.values.dtype)
        rows[len(read) : len(read) + len(chunk.paths)] = chunk.values
        read += chunk.paths
    if not read:
        raise PipelineError(NOTHING_READ)
    return read, rows[: len(read)]


def write_embeddings(model: Model, paths: list[str], out: Path) -> None:
    with replacing(out) as partial, partial.open("wb") as file:
        read, embeddings = run_on_files(model, model.embed_pixels, paths)
        np.savez(file, paths=np.array(read), embeddings=embeddings)
    log.info(f"wrote {counted(len(read), 'embedding')} to {out}")


def write_predictions(model: Model, paths: list[str], out: Path, top: int) -> None:
    """A row for each image with its `top` classes, or else for each tag that applies."""
    model.check_has_classes()
    top = 1 if model.tag_rule else min(top, len(model.classes))

    def rows() -> Iterator[list[object]]:
        read = 0
        for chunk in model.stream(paths, model.outputs_of_pixels):
            read += len(chunk.paths)
            for path, best in zip(chunk.paths, model.ranked(chunk.values, top), strict=True):
                ranks = ((best.label, best.confidence), *best.runners_up)
                for row in [ranks] if best.tags is None else [(tag,) for tag in best.tags]:
                    yield [path, *(cell for label, p in row for cell in (label, round(p, 6)))]
        if not read:
            raise PipelineError(NOTHING_READ)

    others = (f"{name}_{rank}" for rank in range(2, top + 1) for name in ("label", "confidence"))
    write_csv(out, ["path", "label", "confidence", *others], rows())
    log.info(f"wrote the predictions to {out}")
