"""A model's outputs for the images of a split that count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.images.pictures import Tile, picture
from pipeline_alex.packing.packed import Split


def numbered_across(parts: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Joins several splits' groups or variants, which each split numbers from 0."""
    starts = np.cumsum([0, *(part.max(initial=-1) + 1 for part in parts)])
    return np.concatenate([part + start for part, start in zip(parts, starts, strict=False)])


@dataclass(frozen=True)
class Outputs:
    split: Split
    rows: NDArray[np.int64]  # which of the split's images
    values: Tensor

    @classmethod
    def of(cls, split: Split, values: Tensor, start: int = 0) -> "Outputs":
        """`values` has a row for each of the split's images from `start` on."""
        rows = np.flatnonzero(split.scored[start : start + len(values)])
        return cls(split, start + rows, values if len(rows) == len(values) else values[rows])

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.split.labels[self.rows]

    @property
    def variants(self) -> NDArray[np.int64]:
        return self.split.variants[self.rows]

    @property
    def groups(self) -> NDArray[np.int64]:
        return self.split.groups[self.rows]

    def place_of(self, row: int) -> int:
        """Where that image of the split is among these."""
        return int(np.searchsorted(self.rows, row))


def tile(split: Split, row: int, caption: str, mark: str = "") -> Tile:
    return Tile(picture(split.image(row)), caption, split.paths[row], mark)
