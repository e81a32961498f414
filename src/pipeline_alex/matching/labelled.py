"""Embeddings with their items, for fitting and scoring."""

from dataclasses import dataclass

import numpy as np

from pipeline_alex.metrics.arrays import Floats, Integers, Mask
from pipeline_alex.metrics.neighbours import Neighbours, nearest


@dataclass(frozen=True)
class LabelledEmbeddings:
    embeddings: Floats  # L2-normalised
    labels: Integers
    variants: Integers  # a photo is never searched against its own variant
    is_query: Mask
    is_gallery: Mask

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Integers | Mask) -> "LabelledEmbeddings":
        return LabelledEmbeddings(*(part[rows] for part in vars(self).values()))

    def sample(self, max_photos: int) -> "LabelledEmbeddings":
        """Whole items, drawn at random."""
        if len(self) <= max_photos:
            return self
        draw = np.random.default_rng(0).permutation(self.labels.max() + 1)[self.labels]
        return self.take(np.sort(np.argsort(draw, kind="stable")[:max_photos]))

    def answerable(self) -> Mask:
        """The queries whose item has another variant in the gallery."""
        of_item = np.bincount(self.labels, self.is_gallery)[self.labels]
        of_variant = np.bincount(self.variants, self.is_gallery)[self.variants]
        return self.is_query & (of_item > of_variant)

    def neighbours(self, queries: Integers, k: int) -> Neighbours:
        """Of these photos, in the gallery. The result's rows number all the photos."""
        gallery = np.flatnonzero(self.is_gallery)
        same_variant = self.variants[queries], self.variants[gallery]
        found = nearest(self.embeddings[queries], self.embeddings[gallery], k, same_variant)
        return Neighbours(gallery[found.rows], found.cosines)
