import io

import numpy as np
import pytest
from PIL import Image
from support import pixels

from pipeline_alex.images.decode import Framing, decode
from pipeline_alex.packing.thumbnails import queries_of, same_photos, thumbnails_of


def saved(image, scale=1.0, quality=95):
    size = int(image.width * scale), int(image.height * scale)
    image.resize(size).save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


@pytest.mark.parametrize("size", [(208, 156), (96, 72), (224, 224)])
@pytest.mark.parametrize("margin", [0, 30])
def test_a_resized_copy_is_found_wherever_rounding_puts_the_padding(size, margin):
    """With a margin, the photo's own backdrop has the colour of the padding."""
    framing, photos = Framing(size), []
    for number in range(20):
        inner = pixels(number // 2, number, (235 - 2 * margin, 170 + number - 2 * margin))
        sides = (margin, margin), (margin, margin), (0, 0)
        photos.append(Image.fromarray(np.pad(inner, sides, constant_values=255)))
    gallery = thumbnails_of((decode(saved(image), framing) for image in photos[:16]), framing)
    copies = (decode(saved(image, 0.8, 90), framing) for image in photos)
    assert sorted(same_photos(queries_of(copies, framing), gallery)) == [(n, n) for n in range(16)]
