"""Antialiased bilinear resizing, with the processor's vector instructions where it can be had."""

import PIL
from PIL import Image

try:
    import cykooz_resizer as simd
except ImportError:  # it has no wheel for Linux on Arm
    simd = None

Edges = tuple[float, float, float, float]  # left, top, right, bottom
_REDUCING_GAP = 2.0
# The resizer can work in Pillow's own memory, twice as fast, but must know how that is laid out.
_IN_PLACE = PIL.__version__.startswith(("12.", "13."))


def resize(image: Image.Image, size: tuple[int, int], box: Edges) -> Image.Image:
    """`box` of the image at `size`. The two ways agree within rounding."""
    width, height = box[2] - box[0], box[3] - box[1]
    # From this factor on, Pillow first averages whole blocks, and needs no copy of a large image.
    shrinks_much = max(width / size[0], height / size[1]) >= 2 * _REDUCING_GAP
    if simd is None or image.mode != "RGB" or shrinks_much:
        return image.resize(size, Image.Resampling.BILINEAR, box, _REDUCING_GAP)
    options = simd.ResizeOptions(
        simd.ResizeAlg.convolution(simd.FilterType.bilinear),
        crop_box=simd.CropBox(box[0], box[1], width, height),
    )
    if _IN_PLACE:
        resized = Image.new("RGB", size, None)
        simd.Resizer().resize_pil(image, resized, options)
        return resized
    source = simd.ImageData(*image.size, simd.PixelType.U8x3, image.tobytes())
    result = simd.ImageData(*size, simd.PixelType.U8x3)
    simd.Resizer().resize(source, result, options)
    return Image.frombytes("RGB", size, result.get_buffer())
