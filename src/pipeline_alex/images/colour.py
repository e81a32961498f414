"""From any depth, colour space and transparency to the 8-bit sRGB that a viewer shows."""

import io
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

_STRIP_PIXELS = 1 << 22


def strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Horizontal strips, each with its top row, so that a huge image is never copied whole."""
    rows = max(1, _STRIP_PIXELS // image.width)
    if rows >= image.height:
        yield 0, image
        return
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _by_strips(
    image: Image.Image, mode: str, change: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    result = Image.new(mode, image.size)
    for top, strip in strips(image):
        result.paste(change(strip), (0, top))
    return result


def eight_bit(image: Image.Image, data: bytes | None) -> Image.Image:
    """Load the image, scaling samples of over 8 bits where Pillow would clip them to white.

    `data` is the file that it was opened from, if it is still to be loaded.
    """
    tiles = getattr(image, "tile", None)
    stored = tiles[0].args if image.format == "PNG" and tiles else None
    image.load()
    key = image.info.get("transparency")
    if image.mode.startswith("I") or image.mode == "F":
        return _scaled_grey(image, key)
    if key is not None and stored in ("L;2", "L;4"):
        # Pillow scales the samples to 8 bits, but not the transparent one's value.
        top_value = 3 if stored == "L;2" else 15
        if key <= top_value:
            image.info["transparency"] = key * 255 // top_value
    elif key is not None and stored == "RGB;16B" and data:
        return _with_16_bit_transparency(image, key, data)
    return image


def _scaled_grey(image: Image.Image, key: int | None) -> Image.Image:
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
    top = float(np.max([np.asarray(strip).max() for _, strip in strips(image)]))
    if image.mode == "F":
        white = 1 if top <= 1 else 255 if top <= 255 else max(top, 65535)
    else:
        is_8_bit = image.mode == "I" and image.format != "PPM" and top <= 255
        white = 4095 if bits == 12 else 255 if is_8_bit else 65535

    def scaled(strip: Image.Image) -> Image.Image:
        samples = np.asarray(strip)
        grey = (samples.astype(np.float32) * (255 / max(white, top))).round().clip(0, 255)
        result = Image.fromarray(grey.astype(np.uint8))
        if key is not None:
            result.putalpha(Image.fromarray(samples != key).convert("L"))
        return result

    return _by_strips(image, "L" if key is None else "LA", scaled)


def _with_16_bit_transparency(image: Image.Image, key: tuple[int, ...], data: bytes) -> Image.Image:
    """Pillow keeps the high bytes of 16-bit colour, but the transparent colour needs both."""
    hidden = (np.asarray(image) == np.right_shift(key, 8)).all(axis=2)
    with Image.open(io.BytesIO(data), formats=["PNG"]) as low:
        low.tile = [tile._replace(args="RGB;16L") for tile in low.tile]
        hidden &= (np.asarray(low) == np.bitwise_and(key, 255)).all(axis=2)
    return Image.fromarray(np.dstack([np.asarray(image), ~hidden * np.uint8(255)]))


def composited_on(
    background: tuple[int, int, int], image: Image.Image, profile: bytes | None
) -> Image.Image:
    """An image with transparency, as opaque sRGB."""

    def opaque(strip: Image.Image) -> Image.Image:
        rgba = strip.convert("RGBA")
        colours = rgba.convert("L" if image.mode in ("L", "LA") else "RGB")
        result = Image.new("RGB", rgba.size, background)
        result.paste(to_srgb(colours, profile), mask=rgba.getchannel("A"))
        return result

    return _by_strips(image, "RGB", opaque)


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do, or the profile is damaged and a viewer would skip it."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and ImageCms.getProfileDescription(source).startswith("sRGB IEC61966"):
            return None
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None
