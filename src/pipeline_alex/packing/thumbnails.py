"""Tiny thumbnails, by which a photo is recognised after it has been resized or compressed again."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline_alex.images.decode import Pixels

Thumbnails = NDArray[np.uint8]  # (N, NUMBERS): brightness, then colour at half the resolution
# At 8 cells a side, some colourways of one product pass for each other. At 16, some copies do not.
_SIDE = 12
NUMBERS = _SIDE**2 * 3 // 2
# How far a cell may differ: by levels, plus a share of the contrast, as resizing moves edges.
_LEVELS, _SHARE = 3, 0.06
_SEARCH_RADIUS, _CANDIDATES = 12, 4


def thumbnails_of(images: Iterable[Pixels]) -> Thumbnails:
    rows = bytearray()
    for pixels in images:
        small = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        brightness, blue, red = small.convert("YCbCr").split()
        rows += brightness.tobytes() + blue.reduce(2).tobytes() + red.reduce(2).tobytes()
    return np.frombuffer(rows, np.uint8).reshape(-1, NUMBERS)


def same_photos(queries: Thumbnails, gallery: Thumbnails) -> list[tuple[int, int]]:
    """The rows of each query and of a thumbnail that shows the same photo, the nearest first."""
    if not (len(queries) and len(gallery)):
        return []
    from scipy.ndimage import morphological_gradient
    from scipy.spatial import KDTree

    # A tree is quick in few dimensions, so it gets the means of runs of cells.
    query_means, gallery_means = (
        side.reshape(len(side), -1, _SIDE).mean(axis=2) for side in (queries, gallery)
    )
    distances, found = KDTree(gallery_means).query(
        query_means, _CANDIDATES, distance_upper_bound=_SEARCH_RADIUS
    )
    rows, ranks = np.nonzero(np.isfinite(distances))
    others = found[rows, ranks]
    gaps = np.abs(queries[rows].astype(np.int16) - gallery[others]).astype(np.float32)
    brightness = queries[rows, : _SIDE**2].reshape(-1, _SIDE, _SIDE)
    contrast = morphological_gradient(brightness, (1, 3, 3)).reshape(-1, _SIDE**2)
    gaps[:, : _SIDE**2] -= _SHARE * contrast
    agree = gaps.max(axis=1) <= _LEVELS
    return list(zip(rows[agree].tolist(), others[agree].tolist(), strict=True))
