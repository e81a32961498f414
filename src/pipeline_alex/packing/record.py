"""What is kept beside each batch, so that nothing has to read the batch itself."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import replacing
from pipeline_alex.images.arrays import read_hickle
from pipeline_alex.images.decode import Pixels

_FORMAT = 1


@dataclass(frozen=True)
class BatchRecord:
    key: str  # a hash of all that went into the batch
    pixels: str  # a hash of what came out
    sizes: dict[str, int]  # by file name
    rows: list[list[int]]  # for each file, which of the batch's entries each row shows
    failures: list[tuple[int, str, str]]  # entry, status, reason

    @classmethod
    def read(cls, folder: Path, split: str, name: str) -> "BatchRecord | None":
        try:
            stored = recorded_array(folder, split, name, "record")
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        fields = json.loads(stored.tobytes())
        return cls(**fields) if fields.pop("format") == _FORMAT else None

    def intact_pixels(self, folder: Path, size: tuple[int, int]) -> Pixels | None:
        """A row for each entry, if the files in `folder` still hold what was packed."""
        entries = len({place for shown in self.rows for place in shown}) + len(self.failures)
        pixels = np.zeros((entries, *size, 3), np.uint8)
        try:
            for name, shown in zip(self.sizes, self.rows, strict=True):
                pixels[shown] = read_hickle(folder / name)
        except (PipelineError, ValueError, IndexError):
            return None
        return pixels if xxhash.xxh3_64_hexdigest(pixels.data) == self.pixels else None

    def write(self, path: Path, arrays: dict[str, Any]) -> None:
        text, buffer = json.dumps({"format": _FORMAT, **asdict(self)}), io.BytesIO()
        np.savez(buffer, record=np.frombuffer(text.encode(), np.uint8), **arrays)
        with replacing(path) as partial:
            partial.write_bytes(buffer.getbuffer())


def record_path(folder: Path, split: str, name: str) -> Path:
    return folder / "records" / f"{split}-{name}.npz"


def recorded_array(folder: Path, split: str, name: str, array: str) -> NDArray[Any]:
    """`signatures` has a row per entry. A training batch's `pixel_sum` counts each image once."""
    with np.load(record_path(folder, split, name)) as record:
        return np.asarray(record[array])
