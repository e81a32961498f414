"""The one decoder, for packing and inference: a file in, the pixels that a viewer shows out."""

import io
import os
import struct
import warnings
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from pydantic import PlainSerializer

from pipeline_alex.images.resizing import resize
from pipeline_alex.records import Stored, stored_fields

Pixels = NDArray[np.uint8]
Extent = tuple[float, float]  # width, height
MAX_PIXELS = 300_000_000
# Naming the formats keeps Pillow from handing a file to Ghostscript, among others.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)

# Pillow's own limit is below a 200-megapixel phone photo. Only ever raise it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)")


class BadImage(Exception):
    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason


@dataclass(frozen=True)
class Framing:
    """How an image is brought to the packed size."""

    size: tuple[int, int]  # height, width
    resize: str = "pad"
    background: tuple[int, int, int] = (255, 255, 255)

    def stored(self) -> Stored:
        return stored_fields(self, format_1=("size", "resize", "background"))


StoredFraming = Annotated[Framing, PlainSerializer(Framing.stored)]


def load_pixels(path: str | os.PathLike[str], framing: Framing | None = None) -> Pixels:
    """uint8 RGB `(H, W, 3)`, at its own size if there is no framing. Raises `BadImage`."""
    try:
        with _open(path) as image:
            extent = _decode_smaller(image, framing) if framing else None
            return to_pixels(image, framing, path, extent)
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except FileNotFoundError as error:
        raise BadImage("missing", "the file does not exist") from error
    except UnidentifiedImageError as error:
        raise BadImage("unreadable", "not an image in a supported format") from error
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise BadImage("unreadable", f"cannot be decoded: {cause}") from error


def upright_size(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Height and width, mostly from the header alone. None for a bad image."""
    try:
        with _open(path) as image:
            return image.size if _orientation(image) > 4 else image.size[::-1]
    except (*_DAMAGE, BadImage, Image.DecompressionBombError):
        return None


def to_pixels(
    image: Image.Image,
    framing: Framing | None,
    path: str | os.PathLike[str] | None = None,
    extent: Extent | None = None,
) -> Pixels:
    background = framing.background if framing else (255, 255, 255)
    eight_bit = _eight_bit(image, path)
    orientation = _orientation(image)  # after loading, which turns a TIFF by itself
    profile = image.info.get("icc_profile")
    if eight_bit.has_transparency_data:
        rgba = eight_bit.convert("RGBA")
        colours = rgba.convert("L" if eight_bit.mode in ("L", "LA") else "RGB")
        image = Image.new("RGB", rgba.size, background)
        image.paste(_to_srgb(colours, profile), mask=rgba.getchannel("A"))
        profile = None
    else:
        image = eight_bit if eight_bit.mode in ("RGB", "L", "CMYK") else eight_bit.convert("RGB")
    if framing:
        image = _resized(image, extent or image.size, framing, sideways=orientation > 4)
    image = _to_srgb(image, profile)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if framing and image.size != (size := framing.size[::-1]):
        canvas = Image.new("RGB", size, background)
        canvas.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
        image = canvas
    return np.asarray(image)


def _open(path: str | os.PathLike[str]) -> Image.Image:
    try:
        image = Image.open(path, formats=_FORMATS)
    except UnidentifiedImageError:
        if os.path.getsize(path) == 0:
            raise BadImage("empty", "the file is empty") from None
        _register_heif()
        image = Image.open(path, formats=["HEIF"])
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise _too_large()
    return image


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def _too_large() -> BadImage:
    return BadImage("too_large", f"over the limit of {MAX_PIXELS // 10**6} megapixels")


def _orientation(image: Image.Image) -> int:
    if image.format == "JPEG" and "exif" not in image.info:
        return 1
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DAMAGE:  # viewers show a photo whose EXIF block is damaged
        return 1


def _target(extent: Extent, framing: Framing, sideways: bool) -> tuple[int, int]:
    """The width and height that the whole image is scaled to, as it is stored."""
    width, height = framing.size if sideways else framing.size[::-1]
    if framing.resize == "stretch":
        return width, height
    scale = (min if framing.resize == "pad" else max)(width / extent[0], height / extent[1])
    return max(1, round(extent[0] * scale)), max(1, round(extent[1] * scale))


def _decode_smaller(image: Image.Image, framing: Framing) -> Extent | None:
    """JPEG can decode at a half, quarter or eighth of its size, for a fraction of the work.

    The picture may then end within the last pixel, so its true extent is returned.
    """
    if image.format not in ("JPEG", "MPO"):
        return None
    drafted = image.draft(None, _target(image.size, framing, _orientation(image) > 4))
    return drafted[1][2:] if drafted else None


def _resized(image: Image.Image, extent: Extent, framing: Framing, sideways: bool) -> Image.Image:
    size, (width, height) = _target(extent, framing, sideways), extent
    left = top = 0.0
    if framing.resize == "crop":
        size = framing.size if sideways else framing.size[::-1]
        scale = min(width / size[0], height / size[1])
        left, top = max(0, (width - size[0] * scale) / 2), max(0, (height - size[1] * scale) / 2)
    if size == extent:
        return image
    return resize(image, size, (left, top, width - left, height - top))


def _eight_bit(image: Image.Image, path: str | os.PathLike[str] | None) -> Image.Image:
    """Load the image, scaling deep samples where Pillow would clip them to white."""
    tiles = getattr(image, "tile", None)
    stored = tiles[0].args if image.format == "PNG" and tiles else None
    image.load()
    key = image.info.get("transparency")
    if image.mode.startswith("I") or image.mode == "F":
        samples = np.asarray(image)
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
        top = float(samples.max())
        if image.mode == "F":
            white = 1 if top <= 1 else 255 if top <= 255 else max(top, 65535)
        else:
            white = 4095 if bits == 12 else 255 if image.mode == "I" and top <= 255 else 65535
        grey = (samples.astype(np.float32) * (255 / max(white, top))).round().clip(0, 255)
        result = Image.fromarray(grey.astype(np.uint8))
        if key is not None:
            result.putalpha(Image.fromarray(samples != key).convert("L"))
        return result
    if key is not None and stored in ("L;2", "L;4"):
        # Pillow scales the samples to 8 bits, but not the transparent one's value.
        top_value = 3 if stored == "L;2" else 15
        if key <= top_value:
            image.info["transparency"] = key * 255 // top_value
    elif key is not None and stored == "RGB;16B":
        return _keyed_deep_colour(image, key, path)
    return image


def _keyed_deep_colour(
    image: Image.Image, key: tuple[int, ...], path: str | os.PathLike[str] | None
) -> Image.Image:
    """Pillow keeps the high bytes of 16-bit colour, but the transparent colour needs both."""
    hidden = (np.asarray(image) == np.right_shift(key, 8)).all(axis=2)
    if path is not None:
        with Image.open(path, formats=["PNG"]) as low:
            low.tile = [tile._replace(args="RGB;16L") for tile in low.tile]
            hidden &= (np.asarray(low) == np.bitwise_and(key, 255)).all(axis=2)
    return Image.fromarray(np.dstack([np.asarray(image), ~hidden * np.uint8(255)]))


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do, or the profile is damaged and a viewer would skip it."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and ImageCms.getProfileDescription(source).startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None
