"""Near duplicates: one photo, resized or compressed again. Another colour does not count."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pipeline_alex.images.decode import Pixels
from pipeline_alex.machine import usable_cores
from pipeline_alex.packing.detail import DetailComparer
from pipeline_alex.packing.sums import summed

Pair = tuple[int, int]  # rows, the lower first
Points = NDArray[np.float32]
Rows = NDArray[np.intp]
_GRID = 3
_NEIGHBOURS = 4
_SCORES_AT_ONCE = 1 << 22
# In grey levels. Saving again barely moves a region's mean colour.
_RADIUS = 6.0
_COMPARED_SIDE = 48
# The most that two copies may differ at that size, in levels of 255:
_USUAL_GAP = 3.0  # in brightness, at 70% of the object's pixels
_WORST_GAP = 16.0  # in brightness, at any pixel
_TINT_GAP = 4.0  # in colour, on average


def signatures(pixels: Pixels) -> NDArray[np.float32]:
    """`(N, 11)`: the brightness of each cell of a 3×3 grid, and the whole image's tint."""
    bands = np.array_split(pixels, _GRID, axis=1)
    columns = np.stack([summed(band, axis=1) / band.shape[1] for band in bands], 1)
    cells = np.stack([part.mean(axis=2) for part in np.array_split(columns, _GRID, axis=2)], 2)
    cells = cells.reshape(len(pixels), -1, 3)
    brightness = cells @ (0.299, 0.587, 0.114)  # luma, as in JPEG
    tint = (cells[..., ::2] - brightness[..., None]).mean(axis=1)
    return np.hstack([brightness, 2 * tint]).astype(np.float32)


def near_duplicates(
    coarse: NDArray[np.float32],
    image: Callable[[int], Pixels],
    in_train: NDArray[np.bool_],
    detail: DetailComparer,
) -> list[Pair]:
    """Pairs of near duplicates, in three steps that each look closer at fewer pairs.

    A k-d tree over the `coarse` signatures gives a few candidates for each image. Their packed
    pixels are compared, and then the original files of those that agree.
    """

    def look_alike(pairs: set[Pair]) -> set[Pair]:
        return {(a, b) for a, b in sorted(pairs) if _same_photo(image(a), image(b))}

    def confirmed(pairs: set[Pair]) -> set[Pair]:
        return set(compress(ordered := sorted(pairs), pool.map(detail.agrees, ordered)))

    alike = look_alike(_candidate_pairs(coarse, in_train, _coarse_neighbours))
    clustered: set[int] = set()
    nearest: set[Pair] = set()
    with ThreadPoolExecutor(usable_cores()) as pool:
        # Coarse colours cannot tell which of many look-alikes is the copy, so sketches pick one.
        for cluster in _large_clusters(alike):
            clustered.update(cluster)
            sketches = np.stack(list(pool.map(detail.sketch, cluster)))
            picked = _candidate_pairs(sketches - sketches.mean(axis=0), in_train[cluster], _nearest)
            nearest.update((cluster[a], cluster[b]) for a, b in picked)
        found = confirmed((nearest & alike) | look_alike(nearest - alike))
        # In a cluster, an image whose nearest neighbour is no copy is taken to have none.
        without_copy = clustered.difference(*found)
        remaining = {pair for pair in alike - nearest if without_copy.isdisjoint(pair)}
        return sorted(found | confirmed(remaining))


def _candidate_pairs(
    points: Points, in_train: NDArray[np.bool_], search: Callable[[Points, Rows, Rows], Rows]
) -> set[Pair]:
    pairs: set[Pair] = set()
    # Training images get a search of their own, so that copies within test cannot hide a leak.
    everyone, held_out = np.arange(len(points)), np.flatnonzero(~in_train)
    for queries, gallery in ((everyone, np.flatnonzero(in_train)), (held_out, held_out)):
        if len(queries) and len(gallery):
            found = np.sort(search(points, queries, gallery), axis=1)
            pairs.update(map(tuple, found[found[:, 0] != found[:, 1]].tolist()))
    return pairs


def _coarse_neighbours(points: Points, queries: Rows, gallery: Rows) -> Rows:
    from scipy.spatial import KDTree

    distances, found = KDTree(points[gallery]).query(
        points[queries], _NEIGHBOURS + 1, distance_upper_bound=_RADIUS, workers=usable_cores()
    )
    rows, ranks = np.nonzero(np.isfinite(distances))
    return np.column_stack([queries[rows], gallery[found[rows, ranks]]])


def _nearest(points: Points, queries: Rows, gallery: Rows) -> Rows:
    others, found = points[gallery], []
    half_squares = np.square(others).sum(axis=1) / 2
    for part in np.array_split(queries, len(queries) * len(gallery) // _SCORES_AT_ONCE + 1):
        closeness = points[part] @ others.T - half_squares
        closeness[part[:, None] == gallery] = -np.inf
        found.append(gallery[closeness.argmax(axis=1)])
    return np.column_stack([queries, np.concatenate(found)])


def _large_clusters(pairs: set[Pair]) -> list[list[int]]:
    """Connected components that are too large for the k-d tree to give all their pairs."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(sorted({row for pair in pairs for row in pair}))
    for pair in pairs:
        linked.merge(*pair)
    return [sorted(rows) for rows in linked.subsets() if len(rows) > _NEIGHBOURS + 1]


def _same_photo(first: Pixels, second: Pixels) -> bool:
    factor = max(1, round(max(first.shape[:2]) / _COMPARED_SIDE))
    small = (Image.fromarray(pixels).reduce(factor).convert("YCbCr") for pixels in (first, second))
    # Rounding can leave one of them a line of padding, so the rim is not compared.
    rim = 1 if min(first.shape[:2]) > 2 * factor else 0
    a, b = (
        np.asarray(image, np.float32)[rim : -rim or None, rim : -rim or None] for image in small
    )
    gap = np.abs(a[..., 0] - b[..., 0])
    if max(_overshoot(a[..., 0], b[..., 0]), _overshoot(b[..., 0], a[..., 0])) > _WORST_GAP:
        return False
    # Compare the object alone: a plain backdrop agrees in any two shop photos.
    subject = np.abs(a - a[0, 0]).max(axis=2) + np.abs(b - a[0, 0]).max(axis=2) > 12
    if not subject.any():
        return True
    shift = np.abs((a - b)[subject].mean(axis=0))
    return bool(
        np.quantile(gap[subject], 0.7) <= _USUAL_GAP
        and shift.max() <= _TINT_GAP / 2
        and np.abs(a - b)[subject][:, 1:].mean() <= _TINT_GAP
    )


def _overshoot(image: NDArray[np.float32], other: NDArray[np.float32]) -> float:
    """How far a pixel lies outside the other image's range around it. Resizing moves edges."""
    from scipy.ndimage import maximum_filter, minimum_filter

    return float(
        np.maximum(image - maximum_filter(other, 3), minimum_filter(other, 3) - image).max()
    )
