"""Reading the original image files, and checking that they still have the indexed bytes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.hashing import hash_bytes
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.arrays import read_images
from pipeline_alex.images.decode import Framing, Pixels, decode, decoded_size, to_pixels
from pipeline_alex.images.opening import NotRead, file_bytes

_arrays = lru_cache(maxsize=256)(read_images)


class FileChanged(PipelineError):
    """Stops the stage. If the file were skipped, it would stay out after a copy had finished."""

    def __init__(self, root: Path, file: str, cause: str = "its content differs") -> None:
        super().__init__(root, file, cause)
        self.root, self.file, self.cause = root, file, cause

    def __str__(self) -> str:
        return (
            f"{self.root / self.file} has changed since it was indexed ({self.cause}). Wait until "
            "nothing writes to the images, and run again. Finished batches are kept."
        )


def array_content(image: Pixels) -> str:
    """The `Entry.content` of a row of an array file."""
    return xxhash.xxh3_128_hexdigest(image.tobytes())


def entry_pixels(root: Path, entry: Entry, framing: Framing) -> Pixels:
    """Raises `BadImage` for a damaged image or a bad box, and `FileChanged` for other bytes."""
    if entry.row is None:
        with indexed_bytes(root, entry) as data:
            return decode(data, framing, entry.box)
    image = _indexed_row(root, entry, entry.row)
    if image.shape[:2] == framing.size:
        return np.broadcast_to(np.atleast_3d(image), (*framing.size, 3))
    return to_pixels(Image.fromarray(image), framing)


def entry_size(root: Path, entry: Entry) -> tuple[int, int]:
    """Height and width."""
    if entry.row is None:
        with indexed_bytes(root, entry) as data:
            return decoded_size(data, entry.box)
    height, width = _indexed_row(root, entry, entry.row).shape[:2]
    return height, width


@contextmanager
def arrays_kept_open() -> Iterator[None]:
    try:
        yield
    finally:
        _arrays.cache_clear()


@contextmanager
def indexed_bytes(root: Path, entry: Entry) -> Iterator[bytes]:
    try:
        with file_bytes(os.path.join(root, entry.file)) as data:
            if not entry.content.startswith(hash_bytes(data).stored()):
                raise FileChanged(root, entry.file)
            yield data
    except NotRead as error:
        raise FileChanged(root, entry.file, error.reason) from error


def _indexed_row(root: Path, entry: Entry, row: int) -> Pixels:
    rows = np.array(_arrays(root / entry.file)[row : row + 1], order="C")  # a copy cannot change
    if array_content(rows) != entry.content:
        raise FileChanged(root, entry.file)
    return rows[0]
