"""Embeddings of files, through the feature cache, so that only what is new is embedded."""

import os
from collections.abc import Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.console import log
from pipeline_alex.dataset.hashing import hash_files
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.images.decode import Pixels
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.models.feature_store import FeatureStore, code_version, image_key, text_key
from pipeline_alex.serving.batch import NOTHING_READ
from pipeline_alex.serving.labelled import hashes_folder
from pipeline_alex.serving.model import Model, Reader, RunModel

CATALOGUE = "catalogue"  # a kind of rows
_ROWS_PER_FILE = 1024


def gallery_embeddings(model: Model, paths: list[str]) -> tuple[list[str], Floats]:
    """The files that can be read, and a row for each."""
    contents = file_contents(paths)
    return cached_rows(model, contents, "gallery", model.read_file, model.embed_pixels)


def file_contents(paths: list[str]) -> dict[str, str]:
    absolute = {path: os.path.abspath(path) for path in paths}
    folder = hashes_folder(Path(os.path.commonpath(list(absolute.values()))))
    stamps = {name: stamp(name) for name in absolute.values()}
    hashes = hash_files(Path(), stamps, folder and folder / "gallery.json")
    return {path: hashes[name].stored() for path, name in absolute.items()}


def cached_descriptions(model: Model, images: list[Pixels]) -> NDArray[np.void]:
    """`Model.describe_pixels`, for images that no file holds."""
    store, keys = FeatureStore(), list(map(image_key, images))
    key = store_key(model, "pixels")
    is_done, rows = store.read(key or "", keys)
    if rows is None or not is_done.all():
        rows = model.describe_pixels(images)
        if key:
            store.add(key, keys, rows)
    return rows


def add_rows(model: Model, kind: str, contents: list[str], rows: NDArray[Any]) -> None:
    """Have `cached_rows` know rows that were stored elsewhere."""
    if key := store_key(model, kind):
        store, images = FeatureStore(), list(map(text_key, contents))
        if len(missing := np.flatnonzero(~store.read(key, images)[0])):
            store.add(key, [images[number] for number in missing], rows[missing])


def cached_rows(
    model: Model,
    contents: Mapping[str, str],
    kind: str,
    read: Reader,
    run: RunModel,
) -> tuple[list[str], NDArray[Any]]:
    """`contents` has a hash for each name. Gives those that can be read, in its order."""
    store, names = FeatureStore(), list(contents)
    key = store_key(model, kind)
    is_done, rows = store.read(key or "", [text_key(contents[name]) for name in names])
    numbers = {names[number]: number for number in np.flatnonzero(~is_done).tolist()}
    unsaved: dict[int, int] = {}

    def save() -> None:
        if key and unsaved and rows is not None:
            store.add(key, list(unsaved), rows[list(unsaved.values())])
        unsaved.clear()

    for chunk in model.stream(list(numbers), run, read) if numbers else ():
        if rows is None:
            rows = np.empty((len(names), *chunk.values.shape[1:]), chunk.values.dtype)
        own = [numbers[name] for name in chunk.paths]
        rows[own], is_done[own] = chunk.values, True
        # By the bytes that were decoded: the file may have changed since it was hashed.
        unsaved.update(zip(map(text_key, chunk.contents), own, strict=True))
        if len(unsaved) >= _ROWS_PER_FILE:
            save()
    save()
    if rows is None:
        raise PipelineError(NOTHING_READ)
    if embedded := int(is_done[list(numbers.values())].sum()):
        log.info(f"embedded {embedded:,} of the {kind}'s {is_done.sum():,} images")
    return list(compress(names, is_done)), rows if is_done.all() else rows[is_done]


def store_key(model: Model, kind: str) -> str | None:
    """A model whose file was replaced while it was read has none, so nothing is kept for it."""
    return model.digest and digest([model.digest, type(model).__name__, kind, code_version()])
