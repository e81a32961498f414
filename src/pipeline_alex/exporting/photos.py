"""The folder of photos beside an import file."""

import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.filed import name_hash
from pipeline_alex.exporting.metadata import bare_jpeg, bare_png
from pipeline_alex.images.decode import decode
from pipeline_alex.images.formats import HEAD, image_format
from pipeline_alex.packing.originals import indexed_bytes

_LONGEST_SLUG = 40


def slug(text: str) -> str:
    """As in a URL: `trail-jacket`. It is empty for text with no Latin letter or digit."""
    plain = unicodedata.normalize("NFKD", text).casefold().encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain))[:_LONGEST_SLUG].rstrip("-")


class PhotoFolder:
    def __init__(self, out: Path, root: Path) -> None:
        """`root` is the images' root."""
        # Its name goes into cells that list photos, so it holds no separator.
        self.path = out.with_name(re.sub(r"[\s,;|]+", "-", out.stem) + "-photos")
        self.entries: dict[str, Entry] = {}  # by their names here
        self._root = root

    def add(self, entry: Entry, *words: str) -> str:
        """The photo's name in the folder. Nothing is written yet."""
        with indexed_bytes(self._root, entry) as data:
            suffix = "png" if _format(data) == "PNG" else "jpg"
        name = f"{slug(' '.join(words)) or 'photo'}-{name_hash(entry)}.{suffix}"
        self.entries[name] = entry
        return name

    def source_of(self, entry: Entry) -> str:
        return entry.path if entry.filed else entry.path_from(self._root)

    def files(self) -> Iterator[tuple[Path, bytes]]:
        """Each photo with no metadata, and as a JPEG if a shop might refuse its format."""
        for name, entry in self.entries.items():
            with indexed_bytes(self._root, entry) as data:
                converted = {"JPEG": bare_jpeg, "PNG": bare_png}.get(_format(data), _as_jpeg)(data)
            yield self.path / name, converted


def _format(data: bytes) -> str:
    return image_format(data[:HEAD], len(data)) or ""


def _as_jpeg(data: bytes) -> bytes:
    Image.fromarray(decode(data)).save(saved := io.BytesIO(), "JPEG", quality=95)
    return saved.getvalue()
