"""The packed batches, for people with a training loop of their own."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from pipeline_alex.dataset.entry import SPLITS
from pipeline_alex.errors import PipelineError
from pipeline_alex.packing.packed import Packed


class PackedImages(Dataset[tuple[Any, int]]):
    """Each image of a split once, as a uint8 tensor `(3, H, W)` and its label's number."""

    def __init__(
        self,
        project: str | os.PathLike[str] = ".",
        split: str = "train",
        transform: Callable[[torch.Tensor], Any] | None = None,
    ) -> None:
        if split not in SPLITS:
            raise PipelineError(f"split is {split!r}, but it should be train, val or test.")
        data = Packed(Path(project) / "results" / "pack")
        self._split, self._transform = data[split], transform
        self.names: list[str] = data.names
        self.paths: list[str] = self._split.paths
        self.labels: list[int] = self._split.labels.tolist()
        self.scored: list[bool] = self._split.scored.tolist()

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = torch.tensor(self._split.image(index)).permute(2, 0, 1)
        return self._transform(image) if self._transform else image, self.labels[index]
