"""A photo's file without its metadata, which may say where it was taken, when and by whom.

Only what is known to affect the picture is kept, so nothing is recompressed.
"""

import io
import re
import zlib
from collections.abc import Iterator

from PIL import ExifTags, Image

from pipeline_alex.images.opening import open_image, orientation_of

_EXIF = b"Exif\0\0"
_JPEG_MARKER = re.compile(rb"\xff([^\0\x01\xd0-\xd8\xff])")  # those that end compressed data
_APP0, _APP1, _START_OF_SCAN, _END_OF_IMAGE = 0xE0, 0xE1, 0xDA, 0xD9
_JPEG_COLOUR = (b"ICC_PROFILE\0", b"Adobe\0")  # how the segments that define the colours start
_JFIF_WITHOUT_THUMBNAIL = 12  # bytes, before the thumbnail's width and height
_PNG_SIGNATURE = 8
_PNG_KEPT = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP cICP sBIT acTL fcTL fdAT".split()


def bare_jpeg(data: bytes) -> bytes:
    header = [b"\xff\xd8"]
    body: list[bytes] = []
    for marker, content, scan in _jpeg_segments(data):
        if marker == _APP0 and content.startswith(b"JFIF\0"):
            header.append(_jpeg_segment(marker, content[:_JFIF_WITHOUT_THUMBNAIL] + b"\0\0"))
        elif marker < _APP0 or content.startswith(_JPEG_COLOUR):
            body += _jpeg_segment(marker, content), scan
    if exif := _orientation_alone(data):
        header.append(_jpeg_segment(_APP1, _EXIF + exif))
    return b"".join([*header, *body, b"\xff\xd9"])


def bare_png(data: bytes) -> bytes:
    chunks, start, kind = [], _PNG_SIGNATURE, b""
    while start < len(data) and kind != b"IEND":
        length, kind = int.from_bytes(data[start : start + 4]), data[start + 4 : start + 8]
        end = start + length + 12  # with its length, kind and checksum
        if kind in _PNG_KEPT:
            chunks.append(data[start:end])
        start = end
    if exif := _orientation_alone(data):
        named = b"eXIf" + exif
        chunks.insert(1, len(exif).to_bytes(4) + named + zlib.crc32(named).to_bytes(4))
    return b"".join([data[:_PNG_SIGNATURE], *chunks])


def _orientation_alone(data: bytes) -> bytes:
    """As EXIF. An upright photo needs none."""
    if (orientation := orientation_of(open_image(io.BytesIO(data)))) not in range(2, 9):
        return b""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes().removeprefix(_EXIF)


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each marker of the first picture, with its content and any compressed data that follows.

    After that picture, a phone may store further ones or a video, with metadata of their own.
    """
    found = _JPEG_MARKER.search(data)
    while found and (marker := ord(found[1])) != _END_OF_IMAGE:
        start = found.end()
        end = start + int.from_bytes(data[start : start + 2])
        found = _JPEG_MARKER.search(data, end)
        scan = data[end : found.start() if found else None] if marker == _START_OF_SCAN else b""
        yield marker, data[start + 2 : end], scan


def _jpeg_segment(marker: int, content: bytes) -> bytes:
    return bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content
