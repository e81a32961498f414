"""Tiny thumbnails, by which a photo is recognised after it has been resized or compressed again."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline_alex.images.decode import Framing, Pixels

Thumbnails = NDArray[np.uint8]  # rows of brightness, and then of colour at half the resolution
# At 8 cells a side, some colourways of one product pass for each other. At 16, some copies do not.
_SIDE = 12
DIMENSIONS = _SIDE**2 * 3 // 2
# A cell may differ by this many levels of 255, plus this share of the local contrast, since
# resizing moves edges.
_ABSOLUTE_TOLERANCE, _CONTRAST_TOLERANCE = 3, 0.08
_RADIUS, _CANDIDATES = 12, 4  # of the search that proposes pairs
_QUERIES_AT_ONCE = 2048
_FORMS = 6  # thumbnails per query: see `queries_of`
_VISIBLE_EDGE = 4  # levels between a photo's rim and its padding


def thumbnails_of(images: Iterable[Pixels], framing: Framing) -> Thumbnails:
    """`(N, DIMENSIONS)`, to be searched.

    Rounding gives a resized copy a line of padding more or less, so padding is left out. Where the
    photo fades into it, it cannot be told from the photo's own backdrop, and stays.
    """
    rows = bytearray()
    for pixels in images:
        photo, is_visible = _without_padding(pixels, framing)
        rows += _thumbnail(photo if is_visible else pixels)
    return np.frombuffer(rows, np.uint8).reshape(-1, DIMENSIONS)


def queries_of(images: Iterable[Pixels], framing: Framing) -> Thumbnails:
    """`(N, _FORMS, DIMENSIONS)`: as it is, without padding, and with a line of it less or more."""
    rows = bytearray()
    for pixels in images:
        longer = np.pad(pixels, ((0, 1), (0, 1), (0, 0)), "edge")
        forms = [pixels, _without_padding(pixels, framing)[0]]
        forms += [pixels[:-1], pixels[:, :-1], longer[:-1], longer[:, :-1]]
        rows += b"".join(map(_thumbnail, forms))
    return np.frombuffer(rows, np.uint8).reshape(-1, _FORMS, DIMENSIONS)


def same_photos(queries: Thumbnails, gallery: Thumbnails) -> list[tuple[int, int]]:
    """The rows of each query and of a thumbnail that shows the same photo, the nearest first."""
    if not (len(queries) and len(gallery)):
        return []
    from scipy.spatial import KDTree

    tree = KDTree(_coarse(gallery))
    pairs: list[tuple[int, int]] = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        forms = queries[start : start + _QUERIES_AT_ONCE].reshape(-1, DIMENSIONS)
        distances, found = tree.query(_coarse(forms), _CANDIDATES, distance_upper_bound=_RADIUS)
        rows, ranks = np.nonzero(np.isfinite(distances))
        others = found[rows, ranks]
        errors = np.square(forms[rows].astype(np.float32) - gallery[others]).sum(axis=1)
        order = np.argsort(errors, kind="stable")
        rows, others = rows[order], others[order]
        agree = _agree(forms[rows], gallery[others])
        pairs += zip((start + rows[agree] // _FORMS).tolist(), others[agree].tolist(), strict=True)
    return list(dict.fromkeys(pairs))


def _coarse(thumbnails: Thumbnails) -> NDArray[np.float64]:
    """A k-d tree is quick only in few dimensions, so it gets the means of runs of cells."""
    return thumbnails.reshape(len(thumbnails), -1, _SIDE).mean(axis=2)


def _agree(first: Thumbnails, second: Thumbnails) -> NDArray[np.bool_]:
    from scipy.ndimage import morphological_gradient

    gaps = np.abs(first.astype(np.float32) - second)
    brightness = first[:, : _SIDE**2].reshape(-1, _SIDE, _SIDE)
    contrast = morphological_gradient(brightness, (1, 3, 3)).reshape(-1, _SIDE**2)
    gaps[:, : _SIDE**2] -= _CONTRAST_TOLERANCE * contrast
    return gaps.max(axis=1) <= _ABSOLUTE_TOLERANCE


def _thumbnail(pixels: Pixels) -> bytes:
    image = Image.fromarray(np.ascontiguousarray(pixels))
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    brightness, blue, red = small.convert("YCbCr").split()
    return brightness.tobytes() + blue.reduce(2).tobytes() + red.reduce(2).tobytes()


def _without_padding(pixels: Pixels, framing: Framing) -> tuple[Pixels, bool]:
    """The photo without its padding, and whether a visible edge separates the two."""
    background = np.array(framing.background, np.int16)
    if framing.resize != "pad" or (pixels[-1, -1] != background).any():
        return pixels, False
    plain_row = np.tile(background.astype(np.uint8), pixels.shape[1])
    is_plain = pixels.reshape(len(pixels), -1) == plain_row
    plain_rows = is_plain.all(axis=1)
    plain_columns = is_plain.all(axis=0).reshape(-1, 3).all(axis=1)
    for axis, plain in enumerate((plain_rows, plain_columns)):
        before, after = int(plain.argmin()), int(plain[::-1].argmin())
        if before + after and abs(before - after) <= 1:
            lines = pixels.swapaxes(0, axis)[before : len(plain) - after]
            # At the corners, since an object on a plain backdrop has edges elsewhere.
            edge = np.abs(lines[[0, -1]][:, [0, -1]] - background).mean()
            return lines.swapaxes(0, axis), bool(edge > _VISIBLE_EDGE)
    return pixels, False
