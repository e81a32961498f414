"""Bringing a query to the catalogue's framing, by image registration.

A margin, a loose box, a crop or a tilt moves an embedding far, since feature maps say where things
are. So a margin or scene is cut off, and then the zoom, tilt and shift are sought at which the
query's edges best correlate with some catalogue photo's: on a coarse grid, and then by pattern
search. That takes only thumbnails.

The caller encodes the few framings that this proposes, and keeps one only if it matches better.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import map_coordinates

from pipeline_alex.images.decode import Framing, Pixels
from pipeline_alex.matching.photos import Appearance, backdrop
from pipeline_alex.metrics.arrays import Doubles, Floats, l2_normalised

# A pose is (log zoom, tilt in radians, shift across, shift down). Shifts are shares of the photo.
# All zeros frames the photo as it is, and a negative log zoom takes a smaller part of it.
_ZOOMS = np.log(np.geomspace(0.5, 1.35, 12))
_TILTS = np.radians((-12, -6, 6, 12))
_SHIFTS = (-0.07, 0.0, 0.07)
_GRID = np.array(
    [(zoom, 0, across, down) for zoom, across, down in product(_ZOOMS, _SHIFTS, _SHIFTS)]
    + [(zoom, tilt, 0, 0) for zoom, tilt in product(_ZOOMS[2:-1], _TILTS)]
)
_FIRST_STEPS = np.array([0.05, np.radians(3), 0.025, 0.025])
_MOVES = np.concatenate([np.zeros((1, 4)), np.eye(4), -np.eye(4)])
_STARTS = 2
_ITERATIONS = 14
_LAST_STEP = 0.2  # as a share of the first
_EDGE_CONTRAST = 4.0  # in grey levels. Any edge well over this counts alike, whatever the colours.
_MIN_GAIN = 0.06  # in correlation, over the photo as it is
_MAX_SHORTFALL = 0.05  # of a second framing, behind the best
_MAX_SURROUND = 0.3  # of the height or width, on each side
_MIN_SURROUND_AREA = 0.12  # of the photo. Less is a mere outline.
_MIN_STRAIGHTNESS = 0.6  # the share of a line that is an edge, with none just inside it
_MIN_EXPOSURE_ERROR = 0.14  # as a log ratio. Two studio backdrops differ by less.
_MAX_EXPOSURE_GAIN = 2.5
_BURNT_OUT = 275
_MAX_BURNT_OUT_SHARE = 0.02
_PLAIN_BACKDROP = 12  # in grey levels: the usual difference between two photos' backdrops


def better_framings(photo: Pixels, references: Appearance, framing: Framing) -> list[Pixels]:
    """Up to three crops of `photo`, in which it lies as one of the `references` does."""
    inner = without_surround(photo)
    search, as_it_is = _Search(inner, references, framing), np.zeros(4)
    starts = _GRID[np.argsort(-search.scores(_GRID, coarse=True))[:_STARTS]]
    poses, scores = search.refined(np.vstack([starts, as_it_is]))
    least_score = max(search.scores(as_it_is[None])[0] + _MIN_GAIN, scores.max() - _MAX_SHORTFALL)
    kept = [as_it_is]
    for number in np.argsort(-scores):
        is_distinct = all((abs(poses[number] - pose) > _FIRST_STEPS / 2).any() for pose in kept)
        if is_distinct and scores[number] > least_score:
            kept.append(poses[number])
    plain, *moved = (_render(inner, pose, framing) for pose in kept[:3])
    if inner is not photo or (not moved and _exposure_gains(plain, references) is not None):
        moved.append(plain)
    return [_exposed(pixels, references) for pixels in moved]


def has_unusual_surround(photo: Pixels, references: Appearance) -> bool:
    """Whether the references' backdrop lies within a margin or a scene that they lack."""
    inner, usual = without_surround(photo), np.median(references["backdrop"], axis=0)
    outside, inside = (abs(backdrop(part) - usual).max() for part in (photo, inner))
    return bool(inner.size < (1 - _MIN_SURROUND_AREA) * photo.size and inside < outside)


def without_surround(photo: Pixels) -> Pixels:
    """Cut to a picture that lies within a margin or a scene, if straight edges show one."""
    height, width = photo.shape[:2]
    values = photo.astype(np.int16)
    sideways = values.swapaxes(0, 1)
    top, bottom, left, right = map(
        _surround_depth, (values, values[::-1], sideways, sideways[::-1])
    )
    if sum(map(bool, (top, bottom, left, right))) < 2:
        return photo
    return photo[top : height - bottom, left : width - right]


def _surround_depth(values: NDArray[np.int16]) -> int:
    """The rows from the top down to a straight edge that has a plain backdrop under it, or 0."""
    height, width = values.shape[:2]
    band = values[: int(height * _MAX_SURROUND), width // 4 : width * 3 // 4 + 1]
    if len(band) < 8:
        return 0
    edge_shares = (abs(band[2:] - band[:-2]).max(axis=2) >= _EDGE_CONTRAST).mean(axis=1)
    straightness = edge_shares[:-3] - edge_shares[3:]
    row = int(straightness.argmax())
    return row + 2 if straightness[row] >= _MIN_STRAIGHTNESS else 0


class _Search:
    def __init__(self, photo: Pixels, references: Appearance, framing: Framing) -> None:
        self._size = references["grey"].shape[1:]
        self._extent = _frame_extent(photo.shape[:2], framing)
        # Fine enough for the closest zoom, and coarse enough not to alias at the others.
        scale = 1.5 * self._size[0] / self._extent[1]
        size = [max(2, round(side * scale)) for side in photo.shape[1::-1]]
        grey = Image.fromarray(photo).convert("L").resize(size, Image.Resampling.BILINEAR)
        self._grey, self._photo_size = np.asarray(grey, np.float32), np.array(photo.shape[1::-1])
        edges = _edges(references["grey"].astype(np.float32))
        self._references = {coarse: _descriptors(edges, coarse) for coarse in (False, True)}
        down, across = ((np.arange(side) + 0.5) / side - 0.5 for side in self._size)
        self._points = np.stack([*np.meshgrid(across, down), np.ones(self._size)]).reshape(3, -1)

    def scores(self, poses: Doubles, *, coarse: bool = False) -> Floats:
        """Each pose's best correlation with any reference."""
        scales = np.array(self._grey.shape[::-1]) / self._photo_size
        matrices = _matrices(poses, self._photo_size, self._extent) * scales[:, None]
        across, down = np.moveaxis(matrices @ self._points - 0.5, 1, 0)
        warped = map_coordinates(self._grey, [down, across], order=1, mode="nearest")
        own = _descriptors(_edges(warped.reshape(-1, *self._size)), coarse)
        return (own @ self._references[coarse].T).max(axis=1)

    def refined(self, poses: Doubles) -> tuple[Doubles, Floats]:
        """Pattern search: take the best single step, or else halve the steps."""
        steps, scores = np.ones(len(poses)), np.zeros(len(poses), np.float32)
        for _ in range(_ITERATIONS):
            if not len(active := np.flatnonzero(steps >= _LAST_STEP)):
                break
            tried = poses[active, None] + steps[active, None, None] * _MOVES * _FIRST_STEPS
            found = self.scores(tried.reshape(-1, 4)).reshape(len(active), -1)
            best = found.argmax(axis=1)
            poses[active], scores[active] = tried[np.arange(len(active)), best], found.max(axis=1)
            steps[active[best == 0]] /= 2
        return poses, scores


def _frame_extent(photo_size: tuple[int, int], framing: Framing) -> Doubles:
    """The width and height of the photo's pixels that the frame covers, as it is packed."""
    photo, frame = np.array(photo_size[::-1], float), np.array(framing.size[::-1], float)
    if framing.resize == "stretch":
        return photo
    return frame * (max if framing.resize == "pad" else min)(photo / frame)


def _matrices(poses: Doubles, photo_size: Doubles, extent: Doubles) -> Doubles:
    """`(N, 2, 3)`: from (x, y, 1) in the frame, from -0.5 to 0.5, to the photo's pixels."""
    zoom, cos, sin = np.exp(poses[:, 0]), np.cos(poses[:, 1]), np.sin(poses[:, 1])
    rotations = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    centres = (0.5 + poses[:, 2:]) * photo_size
    return np.concatenate([zoom[:, None, None] * rotations * extent, centres[..., None]], axis=2)


def _edges(grey: Floats) -> Floats:
    """`(N, 3, h, w)`: each edge's strength, and its direction whichever side is darker."""
    down, across = np.gradient(grey, axis=(1, 2))
    squared = down * down + across * across
    scale = 1 / (squared + _EDGE_CONTRAST**2)
    parts = squared, across * across - down * down, 2 * across * down
    return np.stack([part * scale for part in parts], axis=1)


def _descriptors(edges: Floats, coarse: bool) -> Floats:
    for _ in range(2 if coarse else 1):
        edges = edges[..., ::2, :] + edges[..., 1::2, :]
        edges = edges[..., ::2] + edges[..., 1::2]
    edges[:, 0] -= edges[:, 0].mean(axis=(1, 2), keepdims=True)
    return l2_normalised(edges.reshape(len(edges), -1))


def _render(photo: Pixels, pose: Doubles, framing: Framing) -> Pixels:
    """What the photo does not cover gets its backdrop."""
    photo_size, frame_size = np.array(photo.shape[1::-1]), np.array(framing.size[::-1])
    [matrix] = _matrices(pose[None], photo_size, _frame_extent(photo.shape[:2], framing))
    matrix[:, 2] -= matrix[:, :2].sum(axis=1) / 2
    matrix[:, :2] /= frame_size
    image = Image.fromarray(photo)
    if (oversampling := np.sqrt(abs(np.linalg.det(matrix[:, :2])))) > 1.2:
        smaller = np.ceil(photo_size / oversampling).astype(int)  # `transform` does not antialias
        image = image.resize(smaller.tolist(), Image.Resampling.BILINEAR)
        matrix *= (smaller / photo_size)[:, None]
    framed = image.transform(
        frame_size.tolist(),
        Image.Transform.AFFINE,
        matrix.ravel().tolist(),
        Image.Resampling.BICUBIC,
        fillcolor=tuple(backdrop(photo).astype(int).tolist()),
    )
    return np.asarray(framed)


def _exposed(pixels: Pixels, references: Appearance) -> Pixels:
    if (gains := _exposure_gains(pixels, references)) is None:
        return pixels
    return (pixels * gains).clip(max=255).round().astype(np.uint8)


def _exposure_gains(pixels: Pixels, references: Appearance) -> Floats | None:
    """For red, green and blue, if the catalogue has one backdrop and this one is clearly off."""
    usual = np.median(references["backdrop"], axis=0)
    if np.median(abs(references["backdrop"] - usual)) > _PLAIN_BACKDROP:
        return None
    gains = (usual + 1) / (backdrop(pixels) + 1)
    is_off = _MIN_EXPOSURE_ERROR < abs(np.log(gains)).max() < np.log(_MAX_EXPOSURE_GAIN)
    # A dim photo has no bright parts. One that has is of a pale product on a darker backdrop.
    burnt_out = np.mean(pixels[::4, ::4] * gains > _BURNT_OUT)
    return gains if is_off and burnt_out <= _MAX_BURNT_OUT_SHARE else None
