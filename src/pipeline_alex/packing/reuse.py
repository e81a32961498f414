"""When a batch gains or loses a few images, the others are copied rather than decoded again.

New photos are spread over the batches by hash. Without this, adding a few dozen would decode most
of the project again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.files import read_json, write_json
from pipeline_alex.images.decode import Pixels
from pipeline_alex.packing.record import BatchRecord

_FORMAT = 1


def image_key(entry: Entry) -> str:
    """Equal for entries that are decoded to equal pixels."""
    return entry.content + ("" if entry.box is None else repr(list(map(float, entry.box))))


@dataclass(frozen=True)
class BatchListing:
    """Which images a batch holds. It is a cache: without it, they are all decoded."""

    path: Path
    method: str  # a hash of the framing and the packer's revision

    def write(self, record: BatchRecord, entries: Sequence[Entry]) -> None:
        images = [image_key(entry) for entry in entries]
        write_json(self.path, {**self._header(record), "images": images})

    def images(self, record: BatchRecord, folder: Path, size: tuple[int, int]) -> dict[str, Pixels]:
        """The batch's images by `image_key`, or none if its files no longer match `record`."""
        listing = read_json(self.path)
        if not (isinstance(listing, dict) and self._header(record).items() <= listing.items()):
            return {}
        if (pixels := record.intact_pixels(folder, size)) is None:
            return {}
        return {listing["images"][place]: pixels[place] for shown in record.rows for place in shown}

    def _header(self, record: BatchRecord) -> dict[str, object]:
        return {"format": _FORMAT, "method": self.method, "key": record.key}
