"""From a file to its bytes, and from bytes to an image that is not decoded yet."""

import io
import os
import stat
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO

from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from pipeline_alex.errors import PipelineError
from pipeline_alex.images.budget import MAX_FILE_BYTES, MAX_PIXELS, in_flight
from pipeline_alex.images.formats import HEAD, image_format

_MAX_PNG_METADATA = 128 << 20
_DAMAGE = (
    *(OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError),
    *(LookupError, ArithmeticError, AssertionError, struct.error),
)

# Pillow's limits are below a 200-megapixel phone photo, and an editor's XMP. Only ever raise them.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, _MAX_PNG_METADATA)
PngImagePlugin.MAX_TEXT_MEMORY = max(PngImagePlugin.MAX_TEXT_MEMORY, _MAX_PNG_METADATA)
warnings.filterwarnings("ignore", module=r"PIL\.(Image|(Tiff|Jpeg|Ico)ImagePlugin)")


class BadImage(Exception):
    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason


class NotRead(BadImage):
    """The file is missing, unreadable or no image. Unlike a damaged image, it may recover."""


@contextmanager
def file_bytes(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """One reading of the file, so that what is hashed and what is decoded cannot differ."""
    with _read_errors():
        status = os.stat(path)
    if status.st_size > MAX_FILE_BYTES:
        raise BadImage("too_large", f"over the limit of {MAX_FILE_BYTES // 10**9} GB for a file")
    with in_flight.file_bytes.holding(status.st_size):
        with _read_errors(), open(path, "rb", buffering=0, opener=_open_without_blocking) as file:
            if not stat.S_ISFIFO(status.st_mode):  # a video or a device is not read to its end
                _format(file)
            data = file.read()
        yield data


def _open_without_blocking(path: str, flags: int) -> int:
    """A pipe that nothing writes to would hang the run."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


@contextmanager
def _read_errors() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError) as error:
        raise NotRead("missing", "the file does not exist") from error
    except OSError as error:
        raise NotRead("unreadable", f"cannot be read: {error.strerror}") from error


@contextmanager
def decoding_errors() -> Iterator[None]:
    """Turn all that Pillow raises for a damaged file into `BadImage`."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except UnidentifiedImageError as error:
        raise BadImage("unreadable", "not an image in a supported format") from error
    except MemoryError as error:
        raise PipelineError(
            "there is too little memory to decode an image. Run again with more, or reduce the "
            "largest images."
        ) from error
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        if "MAX_TEXT" in cause:
            cause = f"its metadata is over the limit of {_MAX_PNG_METADATA >> 20} MB"
        raise BadImage("unreadable", f"cannot be decoded: {cause}") from error


def open_image(file: IO[bytes]) -> Image.Image:
    """Pillow is never given a name: it would map the file, and turn a sideways TIFF wrongly."""
    name = _format(file)
    try:
        image = Image.open(file, formats=["AVIF" if name == "HEIF" else name])
    except UnidentifiedImageError:
        if name != "HEIF":
            raise
        _register_heif()
        image = Image.open(file, formats=[name])
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    return image


def _format(file: IO[bytes]) -> str:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(HEAD)
    file.seek(0)
    if not head:
        raise NotRead("empty", "the file is empty")
    if (name := image_format(head, size)) is None:
        raise NotRead("unreadable", "not an image in a supported format")
    return name


@cache
def _register_heif() -> None:
    try:
        from pillow_heif import register_heif_opener
    except ImportError as error:  # some remove it, for its licence
        raise PipelineError("a HEIC photo needs its decoder: pip install pillow-heif") from error
    register_heif_opener()


def _too_large() -> BadImage:
    return BadImage("too_large", f"over the limit of {MAX_PIXELS // 10**6} megapixels")


def orientation_of(image: Image.Image) -> int:
    """EXIF's number for how the loaded image must be turned."""
    # Pillow turns a TIFF by itself.
    if image.format == "TIFF" or (image.format == "JPEG" and "exif" not in image.info):
        return 1
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DAMAGE:  # viewers show a photo whose EXIF block is damaged
        return 1
