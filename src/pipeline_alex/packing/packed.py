"""Reading what `pack` wrote: each image once, straight from the mapped batch files."""

import copy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.dataset.entry import UNLABELLED
from pipeline_alex.dataset.other_columns import Columns, load_columns
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json
from pipeline_alex.images.decode import Pixels, StoredFraming
from pipeline_alex.packing.mapping import BatchFiles
from pipeline_alex.packing.record import BatchRecord, record_path
from pipeline_alex.records import Record

CONTENTS, UNLABELLED_CONTENTS = "contents.json", "unlabelled.json"
FORMAT = 1
NO_LABEL = -1


class SplitContents(Record):
    """The lists after `files` have a value for each image."""

    batches: dict[str, str]  # name: a hash of its pixels
    files: list[str]
    file: list[int]
    row: list[int]
    path: list[str]
    label: list[int]
    variant: list[int]  # equal for photos of one colour
    role: list[str]  # "A", "B" or ""
    scored: list[bool]
    directed: bool = False  # A are queries and B their gallery, not the two sides of pairs
    group: list[int] | None = None  # equal for images that had to share a split, if any did


_NO_IMAGES = SplitContents(
    batches={}, files=[], file=[], row=[], path=[], label=[], variant=[], role=[], scored=[]
)


class Contents(Record):
    format: int
    task: str
    framing: StoredFraming
    # One numbering for all splits, so a split that lacks a class does not shift the rest.
    names: list[str]
    splits: dict[str, SplitContents]
    lacking: tuple[str, ...] = ()  # the splits that have too few labels, so far
    unlabelled: str = ""  # a hash of those images, if they are enough to learn from

    @classmethod
    def read(cls, folder: Path) -> "Contents":
        if (stored := read_json(folder / CONTENTS)) is None:
            raise PipelineError(
                f"{folder} holds no batches. Run `pipeline-alex pack` or `dvc pull`."
            )
        check_format(folder / CONTENTS, stored["format"], FORMAT)
        return cls.from_stored(stored, folder / CONTENTS)


class Packed:
    """A folder of batches."""

    def __init__(self, folder: Path, contents: Contents | None = None) -> None:
        contents = contents or Contents.read(folder)
        self.folder, self.task = folder, contents.task
        self.framing, self.names = contents.framing, contents.names
        self._splits = {
            name: Split(folder / name, split, self.framing.size)
            for name, split in contents.splits.items()
        }
        self.lacking, self.learns_from_unlabelled = contents.lacking, bool(contents.unlabelled)

    @cached_property
    def unlabelled(self) -> "Split":
        """They are listed apart, so that one new unlabelled photo does not make `train` due."""
        path = self.folder / UNLABELLED_CONTENTS
        contents = SplitContents.from_stored(read_json(path) or _NO_IMAGES, path)
        return Split(self.folder / UNLABELLED, contents, self.framing.size)

    def __getitem__(self, split: str) -> "Split":
        return self._splits[split]

    @property
    def splits(self) -> list["Split"]:
        return list(self._splits.values())

    @property
    def images(self) -> int:
        labelled = sum(map(len, self.splits))
        return labelled + len(self.unlabelled) if self.learns_from_unlabelled else labelled

    @property
    def directed(self) -> bool:
        return any(split.directed for split in self._splits.values())

    def with_first_train_images(self, sample_size: int) -> "Packed":
        """A train split of the first batches, which are a fair sample."""
        shorter = copy.copy(self)
        shorter._splits = self._splits | {"train": self["train"].first(sample_size)}
        return shorter

    def check_rewritten(self) -> None:
        """An interrupted copy can leave zeros in a file of the right size.

        `pack` writes a batch before its record, so only a batch that is newer is read.
        """
        for split in (*self.splits, self.unlabelled):
            for name in split.batches:
                if not (record := BatchRecord.read(self.folder, split.name, name)):
                    continue
                files = [split.folder / file for file in record.sizes]
                recorded = record_path(self.folder, split.name, name).stat().st_mtime_ns
                is_newer = any(file.stat().st_mtime_ns > recorded for file in files)
                if is_newer and record.intact_pixels(split.folder, split.size) is None:
                    raise PipelineError(
                        f"{' or '.join(map(str, files))} no longer holds the pixels that were "
                        "packed. Copy it again, or run `pipeline-alex pack --fresh`."
                    )

    def columns(self, split: str) -> Columns:
        """The table's other columns, each with a value for every image of the split."""
        sizes = [len(each) for each in self._splits.values()]
        start = sum(sizes[: list(self._splits).index(split)])
        whole = load_columns(self.folder, sum(sizes))
        return {name: values[start : start + len(self[split])] for name, values in whole.items()}


class Split:
    def __init__(self, folder: Path, contents: SplitContents, size: tuple[int, int]) -> None:
        self.folder, self.name, self.size = folder, folder.name, size
        self.batches, self.files, self.paths = contents.batches, contents.files, contents.path
        self.labels = np.array(contents.label, np.int64)
        self.variants = np.array(contents.variant, np.int64)
        self.groups = np.array(contents.group or range(len(self.paths)), np.int64)
        self.roles = np.array(contents.role, "U1")
        self.directed = contents.directed
        self.scored = np.array(contents.scored, bool)
        self.file_numbers = np.array(contents.file, np.int32)
        self.rows = np.array(contents.row, np.int32)

    def __len__(self) -> int:
        return len(self.paths)

    def spans(self, sample_size: int | None = None) -> list[tuple[str, range]]:
        """Each batch's pixel hash and images, until there are `sample_size` or more.

        Batches are drawn by hash and hold whole items, so the first few are a fair sample.
        """
        if not self.batches:
            return []
        batch_numbers = self.file_numbers // (len(self.files) // len(self.batches))
        starts = np.searchsorted(batch_numbers, np.arange(len(self.batches) + 1)).tolist()
        return [
            (pixels, range(start, stop))
            for pixels, start, stop in zip(self.batches.values(), starts, starts[1:], strict=False)
            if sample_size is None or start < sample_size
        ]

    def count(self, sample_size: int | None) -> int:
        """How many images `spans(sample_size)` covers."""
        return sum(len(span) for _, span in self.spans(sample_size))

    def first(self, sample_size: int) -> "Split":
        """The images that `spans(sample_size)` covers."""
        shorter, count = copy.copy(self), self.count(sample_size)
        batches = len(self.spans(sample_size))
        shorter.batches = dict(list(self.batches.items())[:batches])
        shorter.files = self.files[: batches * len(self.files) // len(self.batches)]
        shorter.paths = self.paths[:count]
        for name, values in vars(self).items():
            if isinstance(values, np.ndarray):
                setattr(shorter, name, values[:count])
        return shorter

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_batches"}

    @cached_property
    def _batches(self) -> BatchFiles:
        return BatchFiles([self.folder / name for name in self.files])

    def image(self, index: int) -> Pixels:
        """A view of one image, `(H, W, 3)`."""
        return self._batches.row(self.file_numbers.item(index), self.rows.item(index))

    def take(self, indices: Sequence[int] | NDArray[np.integer]) -> Pixels:
        pixels = np.empty((len(indices), *self.size, 3), np.uint8)
        for row, index in enumerate(indices):
            pixels[row] = self.image(int(index))
        return pixels
