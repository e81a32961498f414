"""Small pictures for pages. The report has them as data URLs, so that it is one file."""

import base64
import io
from dataclasses import dataclass

from PIL import Image

from pipeline_alex.images.decode import Framing, Pixels

_LONGEST = 176


@dataclass(frozen=True)
class Tile:
    source: str
    caption: str
    path: str = ""
    mark: str = ""  # "query", "right" or "wrong"


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(pixels: Pixels) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_LONGEST, _LONGEST))
    image.save(buffer, "JPEG", quality=80)
    return data_url(buffer.getvalue(), "jpeg")


def framing_within(longest: int, height: int, width: int) -> Framing:
    """Keeps the proportions, and never enlarges."""
    scale = min(1.0, longest / max(height, width))
    return Framing((max(1, round(height * scale)), max(1, round(width * scale))), "stretch")


def as_jpeg(pixels: Pixels) -> bytes:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=88)
    return buffer.getvalue()
