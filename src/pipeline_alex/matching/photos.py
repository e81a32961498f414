"""What is compared of a photo: its embedding, and beside it some plain measures of its pixels.

A matching model learns to ignore colour, which is right for finding another colour of a product.
But a photo to be filed often shows a colour that the catalogue has, from another side.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from pipeline_alex.images.decode import Pixels
from pipeline_alex.metrics.arrays import Floats, Integers, Mask, l2_normalised

# A record for each photo: `colours`, a histogram; `grey`, a thumbnail; and `backdrop`, a colour.
Appearance = NDArray[np.void]

# Stored weights are for histograms made with these. To change one, rename the colour features.
_BINS = 10  # for each of lightness and the two opponent colours
_BLUR = 0.6  # in bins
_CENTRE_WIDTH = 0.3  # the deviation of the pixels' weights, as a share of the frame
_BLACK_LEVEL = 0.05  # so that the hue of a nearly black pixel counts for little
_THUMBNAIL_AREA = 48 * 32
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_AT_ONCE = 64


@dataclass(frozen=True)
class Photos:
    embeddings: Floats  # L2-normalised
    appearance: Appearance

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, rows: slice | Integers | Mask) -> "Photos":
        return Photos(self.embeddings[rows], self.appearance[rows])

    @classmethod
    def joined(cls, parts: Sequence["Photos"]) -> "Photos":
        embeddings = np.concatenate([part.embeddings for part in parts])
        return cls(embeddings, np.concatenate([part.appearance for part in parts]))

    @classmethod
    def from_records(cls, records: NDArray[np.void]) -> "Photos":
        return cls(records["embedding"], records["appearance"])

    def records(self) -> NDArray[np.void]:
        """One array, to store or to pass through what handles only arrays."""
        embedding = "embedding", np.float32, self.embeddings.shape[1:]
        records = np.empty(len(self), [embedding, ("appearance", self.appearance.dtype)])
        records["embedding"], records["appearance"] = self.embeddings, self.appearance
        return records


def appearance_of(images: Sequence[Pixels]) -> Appearance:
    """Of one or more images of one size."""
    height, width = _thumbnail_size(images[0].shape[:2])
    fields = [
        ("colours", np.uint8, (_BINS**3,)),
        ("grey", np.uint8, (height, width)),
        ("backdrop", np.float32, (3,)),
    ]
    appearance = np.empty(len(images), fields)
    for start in range(0, len(images), _AT_ONCE):
        block = slice(start, start + _AT_ONCE)
        resized = (
            Image.fromarray(image).resize((width, height), Image.Resampling.BOX, reducing_gap=1.0)
            for image in images[block]
        )
        thumbnails = np.stack([np.asarray(image) for image in resized])
        appearance["colours"][block] = _histograms(thumbnails)
        appearance["grey"][block] = (thumbnails @ _LUMA).round()
        appearance["backdrop"][block] = backdrop(thumbnails)
    return appearance


def colour_similarities(queries: Appearance, others: NDArray[np.uint8]) -> Floats:
    """Bhattacharyya coefficients, from 0 to 1. `others` is `(queries, k, bins)`."""
    return np.vecdot(l2_normalised(queries["colours"])[:, None], l2_normalised(others))


def backdrop(images: Pixels) -> Floats:
    """The median colour of the border of `(..., H, W, 3)`."""
    sides = images[..., 0, :, :], images[..., -1, :, :], images[..., 0, :], images[..., -1, :]
    return np.median(np.concatenate(sides, axis=-2), axis=-2).astype(np.float32)


def _thumbnail_size(size: Sequence[int]) -> tuple[int, int]:
    """In the photos' proportions, and in multiples of 4."""
    scale = min(1, math.sqrt(_THUMBNAIL_AREA / math.prod(size)))
    height, width = (4 * max(2, round(side * scale / 4)) for side in size)
    return height, width


def _histograms(thumbnails: Pixels) -> NDArray[np.uint8]:
    """The square roots of blurred counts, weighted towards the middle of the frame."""
    count, height, width, _ = thumbnails.shape
    red, green, blue = (thumbnails[..., n] / np.float32(255) for n in range(3))
    lightness = (red + green + blue) / 3
    red_green = 0.5 + 0.3 * (red - green) / (lightness + _BLACK_LEVEL)
    yellow_blue = 0.5 + 0.15 * (red + green - 2 * blue) / (lightness + _BLACK_LEVEL)
    cells = np.arange(count, dtype=np.int32)[:, None, None]
    for axis in (np.sqrt(lightness), red_green, yellow_blue):
        cells = cells * _BINS + (axis * _BINS).clip(0, _BINS - 1).astype(np.int32)
    down, across = (
        np.exp(-0.5 * (np.linspace(-0.5, 0.5, side) / _CENTRE_WIDTH) ** 2)
        for side in (height, width)
    )
    weights = np.broadcast_to(np.outer(down, across), cells.shape)
    counts = np.bincount(cells.ravel(), weights.ravel(), count * _BINS**3)
    blurred = gaussian_filter(counts.reshape(count, *[_BINS] * 3), _BLUR, axes=(1, 2, 3))
    return (255 * l2_normalised(np.sqrt(blurred).reshape(count, -1))).round().astype(np.uint8)
