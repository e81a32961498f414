"""Pixels from a path, bytes, an open file, a PIL image or an array. The input is not changed."""

import io
import os
import threading
from contextlib import suppress
from typing import IO, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box
from pipeline_alex.images.budget import in_flight
from pipeline_alex.images.colour import strips
from pipeline_alex.images.decode import Framing, Pixels, decode, load_pixels, to_pixels
from pipeline_alex.images.opening import (
    BadImage,
    decoding_errors,
    file_bytes,
    open_image,
    orientation_of,
)

ImageLike: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | IO[bytes] | Image.Image | NDArray[np.uint8]
)
_AFFECTS_PIXELS = ("icc_profile", "transparency", "exif")  # keys of `Image.info`
_input_lock = threading.Lock()  # a list may hold the same file or image twice


def is_one_image(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))
    forms = (str, os.PathLike, bytes, bytearray, Image.Image)
    return isinstance(value, forms) or hasattr(value, "read")


def pixels_of(image: ImageLike, framing: Framing, box: Box | None = None) -> Pixels:
    """Raises `BadImage`."""
    if isinstance(image, str | os.PathLike):
        return load_pixels(image, framing, box)
    if isinstance(image, bytes | bytearray):
        return decode(bytes(image), framing, box)
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.shape[2:] not in ((), (1,), (3,), (4,)):
            raise PipelineError(
                f"an image array must be uint8 (H, W, 3), not {image.dtype} {image.shape}."
            )
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    if not is_one_image(image) or isinstance(image, io.TextIOBase):
        raise PipelineError(
            "an image must be a path, bytes, a file opened in binary mode, a PIL image or an "
            f"array, not {type(image).__name__}."
        )
    with decoding_errors():
        if not isinstance(image, Image.Image):
            return decode(_all_of(image), framing, box)
        if isinstance(image, ImageFile.ImageFile) and (data := _unedited_file(image)):
            return decode(data, framing, box)
        with in_flight.pixels.holding(image.width * image.height):
            with _input_lock:
                image.load()
            return to_pixels(image, framing, box)


def rereadable(image: ImageLike) -> ImageLike:
    """An open file as its bytes, since a pipe or a response can be read only once."""
    is_binary_file = hasattr(image, "read") and not isinstance(image, io.TextIOBase)
    return _all_of(cast(IO[bytes], image)) if is_binary_file else image


def _all_of(file: IO[bytes]) -> bytes:
    with _input_lock:
        if not (hasattr(file, "seekable") and file.seekable()):
            return file.read()
        position = file.tell()
        try:
            file.seek(0)
            return file.read()
        finally:
            file.seek(position)


def _unedited_file(image: ImageFile.ImageFile) -> bytes | None:
    """The bytes that `image` was opened from, unless it or its file has been changed since.

    A path and an opened image must give the same pixels. For some formats that takes the bytes: a
    large JPEG is decoded at a reduced size, and Pillow misreads some PNGs and rotated TIFFs.
    """
    with suppress(BadImage), decoding_errors():
        if image.tile and image.fp:  # not loaded yet, so its pixels cannot have been edited
            data = _all_of(image.fp)
            return data if _same_header(image, open_image(io.BytesIO(data))) else None
        if image.filename and image.format in ("JPEG", "MPO", "PNG"):
            with file_bytes(os.fsdecode(image.filename)) as data:
                return data if _same_pixels(image, open_image(io.BytesIO(data))) else None
    return None


def _same_header(image: ImageFile.ImageFile, fresh: Image.Image) -> bool:
    if (image.size, image.mode, image.tell()) != (fresh.size, fresh.mode, fresh.tell()):
        return False
    if any(image.info.get(key) != fresh.info.get(key) for key in _AFFECTS_PIXELS):
        return False
    # Asking such a PNG for its EXIF would load it. It is not loaded, so nobody has edited the EXIF.
    if image.format == "PNG" and image.tile and "exif" not in image.info:
        return True
    return orientation_of(image) == orientation_of(fresh)


def _same_pixels(image: ImageFile.ImageFile, fresh: Image.Image) -> bool:
    with in_flight.pixels.holding(fresh.width * fresh.height), _input_lock:
        image.load()
        fresh.load()
        return _same_header(image, fresh) and all(
            mine.tobytes() == theirs.tobytes() and mine.getpalette() == theirs.getpalette()
            for (_, mine), (_, theirs) in zip(strips(image), strips(fresh), strict=True)
        )
