"""A drawn catalogue: garments in several colourways, so that only the cut tells them apart."""

import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pipeline_alex.console import log

_CANVAS, _SIDE = 192, 64
_KINDS = ("top", "dress", "trousers", "skirt")
Point = tuple[float, float]


def write_catalogue(folder: Path, items: int = 600, seed: int = 0) -> None:
    log.info(f"drawing a demo catalogue of {items} items in {folder}")
    partial = folder.with_name(f".{folder.name}.{os.getpid()}")
    try:
        for number in range(items):
            random = np.random.default_rng([seed, number])
            kind = _KINDS[number % len(_KINDS)]
            cut = random.random(8)
            item = partial / f"{kind}-{number:04}"
            item.mkdir(parents=True)
            for colourway in range(random.integers(3, 6)):
                _photo(kind, cut, random).save(item / f"{colourway}.jpg", quality=90)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _half_outline(kind: str, cut: list[float]) -> list[Point]:
    """The right half, from the top of the centre line to its bottom, in a square from -1 to 1."""
    width, length, flare, a, b, c, *_ = cut
    waist = 0.2 + 0.25 * width
    if kind in ("trousers", "skirt"):
        top, hem = -0.4 - 0.45 * length, 0.3 + 0.55 * length
        outer = waist + 0.45 * flare
        side = [(0, top), (waist, top), (waist + 0.25 * a, top + 0.45), (outer, hem - 0.3 * c)]
        if kind == "skirt":
            return [*side, (outer * b, hem), (0, hem - 0.4 * b)]
        return [*side, (outer * (0.15 + 0.5 * b), hem), (0, top + 0.35 + 0.3 * c)]
    top = -0.8 if kind == "dress" else -0.6
    hem = 0.45 + 0.4 * length if kind == "dress" else 0.1 + 0.6 * length
    reach, droop = 0.1 + 0.4 * a, 0.1 + 0.7 * b
    return [
        (0, top + 0.05 + 0.4 * c),
        (waist * 0.55, top),
        (waist, top + 0.03),
        (waist + reach, top + droop),
        (waist + reach * 0.75, top + droop + 0.22),
        (waist, top + 0.4),
        (waist * (0.65 if kind == "dress" else 1), top + 0.65),
        (waist * 0.8 + (0.5 if kind == "dress" else 0.25) * flare, hem),
        (0, hem),
    ]


def _photo(kind: str, cut: np.ndarray, random: np.random.Generator) -> Image.Image:
    scale = _CANVAS / 2 * random.uniform(0.94, 1.0)
    middle = _CANVAS / 2 + random.uniform(-6, 6, 2)

    def placed(points: list[Point]) -> list[Point]:
        return [(middle[0] + x * scale, middle[1] + y * scale) for x, y in points]

    def colour(low: int, high: int) -> tuple[int, ...]:
        return tuple(random.integers(low, high, 3).tolist())

    base = colour(10, 235)
    cloth = Image.new("RGB", (_CANVAS, _CANVAS), base)
    pen = ImageDraw.Draw(cloth)
    if random.random() < 0.3:
        gap, stripe = (
            int(random.integers(14, 30)),
            tuple((np.add(base, colour(0, 256)) // 2).tolist()),
        )
        for y in range(0, _CANVAS, gap):
            pen.line([(0, y), (_CANVAS, y)], stripe, gap // 3)
    trim = (25, 25, 25) if sum(base) > 330 else (235, 235, 235)
    if cut[6] < 0.5:
        pen.line(placed([(-1, cut[6] - 0.35), (1, cut[6] - 0.35)]), trim, 9)
    if cut[7] < 0.4:
        pen.line(placed([(0, -1), (0, 1)]), trim, 6)
    half = _half_outline(kind, cut.tolist())
    outline = placed(half + [(-x, y) for x, y in reversed(half)])
    mask = Image.new("L", cloth.size)
    ImageDraw.Draw(mask).polygon(outline, 255)
    photo = Image.composite(cloth, Image.new("RGB", cloth.size, colour(170, 256)), mask)
    ImageDraw.Draw(photo).line(outline, tuple(level // 2 for level in base), 2)
    return photo.reduce(_CANVAS // _SIDE)
