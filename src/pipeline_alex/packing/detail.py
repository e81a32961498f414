"""Comparing candidate near duplicates at a higher resolution, from their original files."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.images.decode import Framing, Pixels
from pipeline_alex.packing.originals import entry_pixels, entry_size

_LONGEST_SIDE = 1280
_SKETCH_SIDE, _SKETCH_DIMENSIONS = 96, 192
# A pixel may differ by this many levels of 255, plus this share of the local contrast.
_ABSOLUTE_TOLERANCE, _CONTRAST_TOLERANCE = 10.0, 0.4


class DetailComparer:
    def __init__(self, root: Path, entries: Sequence[Entry], framing: Framing) -> None:
        self._framing = framing
        self._size = cache(lambda row: entry_size(root, entries[row]))
        self._pixels = lru_cache(16)(lambda row, asked: entry_pixels(root, entries[row], asked))

    def sketch(self, row: int) -> NDArray[np.float32]:
        """A random projection of the pixels, which roughly preserves distances between images."""
        framing = Framing((2 * _SKETCH_SIDE,) * 2, "stretch", self._framing.background)
        return np.asarray(_halved(self._pixels(row, framing)), np.float32).ravel() @ _projection()

    def agrees(self, pair: tuple[int, int]) -> bool:
        framing = self._common_framing(*map(self._size, pair))
        first, second = (_halved(self._pixels(row, framing)) for row in pair)
        if framing.resize != "stretch":  # rounding can set them half a pixel apart
            first, second = _halved(np.asarray(first)), _halved(np.asarray(second))
        return _same_detail(first, second)

    def _common_framing(self, *sizes: tuple[int, int]) -> Framing:
        """At the size of the smaller, which has all the detail that the two can share."""
        (height, width), (tall, wide) = sorted(sizes, key=lambda size: size[0] * size[1])
        resize, longest = "stretch", min(max(height, width), _LONGEST_SIDE)
        aspects_differ = abs(height * wide - width * tall) > tall + wide  # by more than rounding
        if aspects_differ:  # one may have been padded or cropped, as packing does
            resize, (height, width) = self._framing.resize, self._framing.size
        scale = longest / max(height, width)
        size = max(1, round(height * scale)), max(1, round(width * scale))
        return Framing(size, resize, self._framing.background)


@cache
def _projection() -> NDArray[np.float32]:
    shape = 3 * _SKETCH_SIDE**2, _SKETCH_DIMENSIONS
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _halved(pixels: Pixels) -> Image.Image:
    """Removes the highest frequencies, which resizing and compression change the most."""
    image = Image.fromarray(pixels)
    size = math.ceil(image.width / 2), math.ceil(image.height / 2)
    return image.resize(size, Image.Resampling.BILINEAR)


def _same_detail(first: Image.Image, second: Image.Image) -> bool:
    pairs = zip(first.convert("YCbCr").split(), second.convert("YCbCr").split(), strict=True)
    for number, bands in enumerate(pairs):
        # JPEG and WebP keep colour at half the resolution of brightness.
        a, b = (np.asarray(band.reduce(3) if number else band, np.int16) for band in bands)
        excess = np.abs(a - b) - _ABSOLUTE_TOLERANCE
        if excess.max() > 0 and (excess > _CONTRAST_TOLERANCE * _contrast(a, b)).any():
            return False
    return True


def _contrast(a: NDArray[np.int16], b: NDArray[np.int16]) -> NDArray[np.int16]:
    """The lower of the two local contrasts, so that a mark in one image cannot hide itself."""
    from scipy.ndimage import morphological_gradient

    return np.minimum(morphological_gradient(a, 3), morphological_gradient(b, 3))
