"""Labelled embeddings to fit on, and the trial searches that are made of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.scoring.retrieval import Integers

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Photos:
    unit: Floats  # rows of length 1
    labels: Integers
    variants: Integers  # a photo is never searched against its own variant
    asks: Mask
    searched: Mask

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Integers | Mask) -> "Photos":
        return Photos(*(part[rows] for part in vars(self).values()))

    def sample(self, most: int) -> "Photos":
        """Whole items, drawn at random, of about `most` photos in all."""
        if len(self) <= most:
            return self
        draw = np.random.default_rng(0).permutation(self.labels.max() + 1)[self.labels]
        return self.take(np.sort(np.argsort(draw, kind="stable")[:most]))

    def answerable(self) -> Mask:
        """The photos that ask, and have another variant of their item to find."""
        of_item, of_variant = (
            np.bincount(numbers, self.searched)[numbers] for numbers in (self.labels, self.variants)
        )
        return self.asks & (of_item > of_variant)
