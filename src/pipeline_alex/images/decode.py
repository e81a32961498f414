"""The one decoder, for packing and inference: a file in, the pixels that a viewer shows out."""

import io
import math
import os
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import PlainSerializer

from pipeline_alex.images.box import Box
from pipeline_alex.images.budget import in_flight
from pipeline_alex.images.colour import composited_on, eight_bit, to_srgb
from pipeline_alex.images.opening import (
    BadImage,
    decoding_errors,
    file_bytes,
    open_image,
    orientation_of,
)
from pipeline_alex.records import Stored, stored_fields

Pixels = NDArray[np.uint8]
Extent = tuple[float, float]  # width, height
Edges = tuple[float, float, float, float]  # left, top, right, bottom
# To shrink by twice this factor or more, Pillow first averages whole blocks, which is much faster.
_REDUCING_GAP = 2.0
# These decoders need several times the memory of the decoded image.
_MEMORY_FACTOR: dict[str | None, int] = dict.fromkeys(("WEBP", "AVIF", "HEIF", "JPEG2000"), 4)
_UPRIGHT = {  # by EXIF orientation; from 5 on, the image is stored sideways
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Framing:
    """How an image is brought to the packed size."""

    size: tuple[int, int]  # height, width
    resize: str = "pad"  # or crop or stretch; or `shrink`, which stays within the size unpadded
    background: tuple[int, int, int] = (255, 255, 255)

    def stored(self) -> Stored:
        return stored_fields(self, format_1=("size", "resize", "background"))


StoredFraming = Annotated[Framing, PlainSerializer(Framing.stored)]


def load_pixels(
    path: str | os.PathLike[str], framing: Framing | None = None, box: Box | None = None
) -> Pixels:
    """uint8 RGB `(H, W, 3)`, at its own size if there is no framing. Raises `BadImage`."""
    with file_bytes(path) as data:
        return decode(data, framing, box)


def decode(data: bytes, framing: Framing | None = None, box: Box | None = None) -> Pixels:
    """The same, from a file's bytes."""
    with decoding_errors():
        image = open_image(io.BytesIO(data))
        whole = image.width * image.height
        edges = _request_reduced_decoding(image, framing, box) if framing else None
        # A progressive JPEG is held whole, at whatever size it comes out.
        held = whole if image.info.get("progressive") else image.width * image.height
        with in_flight.pixels.holding(held * _MEMORY_FACTOR.get(image.format, 1)):
            try:
                return _framed(image, eight_bit(image, data), framing, box, edges)
            finally:
                image.close()  # before the next large one starts


def to_pixels(image: Image.Image, framing: Framing | None, box: Box | None = None) -> Pixels:
    """The same, from an image in memory."""
    return _framed(image, eight_bit(image, None), framing, box, None)


def upright_size(path: str | os.PathLike[str], box: Box | None = None) -> tuple[int, int] | None:
    """Height and width, from the header alone. None for a bad image."""
    try:
        with file_bytes(path) as data:
            return decoded_size(data, box)
    except BadImage:
        return None


def decoded_size(data: bytes, box: Box | None) -> tuple[int, int]:
    with decoding_errors():
        image = open_image(io.BytesIO(data))
        # Pillow would decode all of a PNG, to look for EXIF at its end.
        skips_exif = image.format == "PNG" and "exif" not in image.info and box is None
        orientation = 1 if skips_exif else orientation_of(image)
    width, height = _extent(_stored_edges(box, image.size, orientation))
    return (int(width), int(height)) if orientation > 4 else (int(height), int(width))


def _framed(
    opened: Image.Image,
    image: Image.Image,
    framing: Framing | None,
    box: Box | None,
    edges: Edges | None,
) -> Pixels:
    """Crop to the box, resize, convert to sRGB, turn upright and pad.

    `opened` has the metadata and `image` the pixels. `edges` is given after a reduced decoding.
    """
    background = framing.background if framing else (255, 255, 255)
    orientation, profile = orientation_of(opened), opened.info.get("icc_profile")
    edges = edges or _stored_edges(box, image.size, orientation)
    if box:
        left, top = int(edges[0]), int(edges[1])
        image = image.crop((left, top, math.ceil(edges[2]), math.ceil(edges[3])))
        edges = edges[0] - left, edges[1] - top, edges[2] - left, edges[3] - top
    if image.has_transparency_data:
        image, profile = composited_on(background, image, profile), None
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if framing:
        image = _resized(image, edges, framing, sideways=orientation > 4)
    image = to_srgb(image, profile)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if framing and framing.resize == "pad" and image.size != (size := framing.size[::-1]):
        canvas = Image.new("RGB", size, background)
        canvas.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
        image = canvas
    return np.asarray(image)


def _stored_edges(box: Box | None, size: tuple[int, int], orientation: int) -> Edges:
    """The whole pixels of an upright box, in the image as it is stored."""
    if box is None:
        return 0, 0, *size
    width, height = size[::-1] if orientation > 4 else size
    named = f"its box ({box.width:g}×{box.height:g} at {box.x:g}, {box.y:g})"
    if not (all(map(math.isfinite, box)) and box.width > 0 and box.height > 0):
        raise BadImage("unreadable", f"{named} is empty")
    if box.x >= width or box.y >= height or box.x + box.width <= 0 or box.y + box.height <= 0:
        raise BadImage("unreadable", f"{named} lies outside the image ({width}×{height})")
    left, right = round(max(box.x, 0)), round(min(box.x + box.width, width))
    top, bottom = round(max(box.y, 0)), round(min(box.y + box.height, height))
    if left == right or top == bottom:
        raise BadImage("unreadable", f"{named} is empty: it covers less than a pixel")
    if orientation in (2, 3, 6, 7):
        left, right = width - right, width - left
    if orientation in (3, 4, 7, 8):
        top, bottom = height - bottom, height - top
    return (top, left, bottom, right) if orientation > 4 else (left, top, right, bottom)


def _extent(edges: Edges) -> Extent:
    return edges[2] - edges[0], edges[3] - edges[1]


def _target(extent: Extent, framing: Framing, sideways: bool) -> tuple[int, int]:
    """The width and height that all of `extent` is scaled to, as it is stored."""
    width, height = framing.size if sideways else framing.size[::-1]
    if framing.resize == "stretch":
        return width, height
    scale = (max if framing.resize == "crop" else min)(width / extent[0], height / extent[1])
    if framing.resize == "shrink":
        scale = min(1, scale)
    return max(1, round(extent[0] * scale)), max(1, round(extent[1] * scale))


def _request_reduced_decoding(
    image: Image.Image, framing: Framing, box: Box | None
) -> Edges | None:
    """JPEG can decode at a half, quarter or eighth of its size, for a fraction of the work.

    The picture or box may then end within a pixel, so its true edges are returned.
    """
    if image.format not in ("JPEG", "MPO"):
        return None
    (width, height), orientation = image.size, orientation_of(image)
    left, top, right, bottom = edges = _stored_edges(box, image.size, orientation)
    across, down = _target(_extent(edges), framing, orientation > 4)
    least = math.ceil(across * width / (right - left)), math.ceil(down * height / (bottom - top))
    if not (drafted := image.draft(None, least)):
        return None
    scale = drafted[1][2] / width
    return left * scale, top * scale, right * scale, bottom * scale


def _resized(image: Image.Image, edges: Edges, framing: Framing, sideways: bool) -> Image.Image:
    width, height = extent = _extent(edges)
    size = _target(extent, framing, sideways)
    across = down = 0.0  # the margins that a centre crop cuts off
    if framing.resize == "crop":
        size = framing.size if sideways else framing.size[::-1]
        scale = min(width / size[0], height / size[1])
        across, down = max(0, (width - size[0] * scale) / 2), max(0, (height - size[1] * scale) / 2)
    if size == extent == image.size:
        return image
    left, top, right, bottom = edges
    kept = left + across, top + down, right - across, bottom - down
    return image.resize(size, Image.Resampling.BILINEAR, kept, _REDUCING_GAP)
