"""When a batch gains or loses a few images, the others are copied rather than decoded again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.files import read_json, write_json
from pipeline_alex.images.decode import Pixels
from pipeline_alex.packing.record import BatchRecord

_FORMAT = 1


def image_name(entry: Entry) -> str:
    """Equal for entries that are decoded to equal pixels."""
    return entry.content + ("" if entry.box is None else repr(list(map(float, entry.box))))


@dataclass(frozen=True)
class Note:
    """Which images a batch holds. It is a cache: without it, they are all decoded."""

    path: Path
    method: str  # a hash of all else that settles the pixels

    def write(self, record: BatchRecord, entries: Sequence[Entry]) -> None:
        images = [image_name(entry) for entry in entries]
        write_json(self.path, {**self._heading(record), "images": images})

    def images(self, record: BatchRecord, folder: Path, size: tuple[int, int]) -> dict[str, Pixels]:
        """By `image_name`. Nothing, unless the files still hold the very pixels of `record`."""
        note = read_json(self.path)
        if not (isinstance(note, dict) and self._heading(record).items() <= note.items()):
            return {}
        if (pixels := record.intact_pixels(folder, size)) is None:
            return {}
        return {note["images"][place]: pixels[place] for shown in record.rows for place in shown}

    def _heading(self, record: BatchRecord) -> dict[str, object]:
        return {"format": _FORMAT, "method": self.method, "key": record.key}
