"""The everyday changes that set people's photos apart from a catalogue's, drawn at random."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from pipeline_alex.images.decode import Pixels

Random = np.random.Generator


def changed(photo: Pixels, scene: Pixels, number: int) -> Pixels:
    """The changes take turns by `number`, which also seeds them. `scene` is any other photo."""
    random, image = np.random.default_rng(number), Image.fromarray(photo)
    changes: list[Callable[[], Image.Image]] = [
        lambda: _loose_box(image, Image.fromarray(scene), random),
        lambda: _margin(image, random),
        lambda: _crop(image, random),
        lambda: _tilt(image, random),
        lambda: _dimmer(image, random),
    ]
    saved = io.BytesIO()
    changes[number % len(changes)]().save(saved, "JPEG", quality=int(random.integers(70, 95)))
    return np.asarray(Image.open(saved))


def _loose_box(image: Image.Image, scene: Image.Image, random: Random) -> Image.Image:
    # The middle of another photo, enlarged, stands in for clutter.
    width, height = scene.size
    clutter = scene.crop((width // 3, height // 3, width * 2 // 3 + 1, height * 2 // 3 + 1))
    return _surrounded(image, clutter, random.uniform(0.02, 0.12, 4))


def _margin(image: Image.Image, random: Random) -> Image.Image:
    shares = random.uniform(0.05, 0.25) * random.uniform(0.7, 1.3, 4)
    return _surrounded(image, Image.new("RGB", (1, 1), "white"), shares)


def _crop(image: Image.Image, random: Random) -> Image.Image:
    left, top, right, bottom = random.uniform(0, 0.12, 4) * (image.size * 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


def _tilt(image: Image.Image, random: Random) -> Image.Image:
    degrees = random.uniform(3, 12) * random.choice((-1, 1))
    return image.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=image.getpixel((0, 0)))


def _dimmer(image: Image.Image, random: Random) -> Image.Image:
    gains = random.uniform(0.55, 0.85) * random.uniform(0.95, 1.05, 3)
    return Image.fromarray((np.asarray(image) * gains).astype(np.uint8))


def _surrounded(image: Image.Image, surround: Image.Image, shares: np.ndarray) -> Image.Image:
    left, top, right, bottom = (shares * (image.size * 2)).round().astype(int).tolist()
    canvas = surround.resize((left + image.width + right, top + image.height + bottom))
    canvas.paste(image, (left, top))
    return canvas
