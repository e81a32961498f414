"""Pictures for the report, as data URLs so that the page is one file."""

import base64
import io
from dataclasses import dataclass

from PIL import Image

from pipeline_alex.images.decode import Pixels

_LONGEST = 144


@dataclass(frozen=True)
class Tile:
    source: str
    caption: str
    path: str = ""
    mark: str = ""  # "query", "right" or "wrong"


@dataclass(frozen=True)
class Gallery:
    title: str
    explanation: str
    rows: list[list[Tile]]


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(pixels: Pixels) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_LONGEST, _LONGEST))
    image.save(buffer, "JPEG", quality=80)
    return data_url(buffer.getvalue(), "jpeg")
