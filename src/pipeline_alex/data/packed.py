"""Reading what `pack` wrote: each image once, straight from the mapped batch files."""

import resource
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.data.arrays import read_hickle
from pipeline_alex.data.decode import Framing, Pixels
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json

CONTENTS = "contents.json"
FORMAT = 1


class Packed:
    """A folder of batches. `contents.json` lists each split's files and images."""

    def __init__(self, folder: Path, contents: dict[str, Any] | None = None) -> None:
        contents = contents or read_json(folder / CONTENTS)
        if contents is None:
            raise PipelineError(
                f"{folder} holds no batches. Run `pipeline-alex pack` or `dvc pull`."
            )
        check_format(folder / CONTENTS, contents["format"], FORMAT)
        self.folder = folder
        self.task: str = contents["task"]
        self.framing = Framing.of(contents["framing"])
        # One numbering for all splits, so a split that lacks a class does not shift the rest.
        self.names: list[str] = contents["names"]
        self._splits = {
            name: Split(folder / name, stored, self.framing.size)
            for name, stored in contents["splits"].items()
        }

    def __getitem__(self, split: str) -> "Split":
        return self._splits[split]


class Split:
    def __init__(self, folder: Path, stored: dict[str, Any], size: tuple[int, int]) -> None:
        self.folder, self.size = folder, size
        self.batches: dict[str, str] = stored["batches"]  # name: a hash of its pixels
        self.files: list[str] = stored["files"]
        self.paths: list[str] = stored["path"]
        self.labels = np.array(stored["label"], np.int64)
        self.variants = np.array(stored["variant"], np.int64)  # equal for photos of one colour
        self.roles = np.array(stored["role"], "U1")
        self.scored = np.array(stored["scored"], bool)
        self.file_numbers = np.array(stored["file"], np.int32)
        self.rows = np.array(stored["row"], np.int32)

    def __len__(self) -> int:
        return len(self.paths)

    def spans(self, about: int | None = None) -> list[tuple[str, range]]:
        """Each batch's pixel hash and images, until there are `about` so many.

        Batches are drawn by hash and hold whole items, so the first few are a fair sample.
        """
        batch_numbers = self.file_numbers // (len(self.files) // len(self.batches))
        starts = np.searchsorted(batch_numbers, np.arange(len(self.batches) + 1)).tolist()
        return [
            (pixels, range(start, stop))
            for pixels, start, stop in zip(self.batches.values(), starts, starts[1:], strict=False)
            if about is None or start < about
        ]

    def sample_size(self, about: int | None) -> int:
        """How many images `spans(about)` covers."""
        return self.spans(about)[-1][1].stop

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_maps"}

    @cached_property
    def _maps(self) -> list[Pixels | None]:
        # Each map holds its file open, and the usual soft limit is 1,024 files or fewer.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < (wanted := 4 * len(self.files) + 512):
            with suppress(ValueError, OSError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard)
                )
        return [None] * len(self.files)

    def image(self, index: int) -> Pixels:
        """A view of one image, `(H, W, 3)`."""
        number = self.file_numbers[index]
        if (batch := self._maps[number]) is None:
            batch = self._maps[number] = read_hickle(self.folder / self.files[number])
        image: Pixels = batch[self.rows[index]]
        return image

    def take(self, indices: Sequence[int] | NDArray[np.integer]) -> Pixels:
        pixels = np.empty((len(indices), *self.size, 3), np.uint8)
        for row, index in enumerate(indices):
            pixels[row] = self.image(int(index))
        return pixels
