import io

import numpy as np
import pytest
from PIL import Image
from support import pixels

from pipeline_alex.images.decode import Framing, load_pixels
from pipeline_alex.images.sources import pixels_of

FRAMING = Framing((24, 20))


@pytest.fixture(params=["JPEG RGB", "JPEG CMYK", "PNG RGBA", "PNG P", "TIFF L", "WEBP RGB"])
def path(request, tmp_path):
    """Sideways, and large enough that a JPEG is decoded at an eighth of its size."""
    kind, mode = request.param.split()
    grain = np.random.default_rng(0).integers(40, size=(200, 320, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.fromarray(pixels(1, size=(200, 320)) // 2 + grain).convert(mode)
    image.save(tmp_path / "photo", kind, exif=exif)
    return tmp_path / "photo"


def test_a_path_an_upload_and_an_opened_image_give_the_same_pixels(path):
    data, expected = path.read_bytes(), load_pixels(path, FRAMING)
    with path.open("rb") as file, Image.open(path) as opened, Image.open(path) as loaded:
        loaded.load()
        for form in (str(path), data, io.BytesIO(data), file, opened, Image.open(io.BytesIO(data))):
            assert (pixels_of(form, FRAMING) == expected).all()
            assert (pixels_of(form, FRAMING) == expected).all(), "the second time"
        if loaded.format != "TIFF":  # Pillow has spoilt that one itself, in loading it
            assert (pixels_of(loaded, FRAMING) == expected).all()


def test_the_callers_image_is_left_as_it_was(path):
    given, untouched = (Image.open(io.BytesIO(path.read_bytes())) for _ in range(2))
    pixels_of(given, FRAMING)
    assert (given.size, given.mode) == (untouched.size, untouched.mode)
    assert untouched.info.items() <= given.info.items()  # loading a WebP adds its timestamp
    assert given.tobytes() == untouched.tobytes()
    pixels_of(given, FRAMING)
    assert (given.info, given.tobytes()) == (untouched.info, untouched.tobytes())


def test_an_image_counts_as_it_is_in_memory_once_it_or_its_file_is_edited(tmp_path):
    Image.new("RGB", (200, 240), "white").save(path := tmp_path / "a.jpg")
    with Image.open(path) as edited, Image.open(path) as outdated:
        edited.paste("black", (0, 0, 200, 240))
        assert pixels_of(edited, FRAMING).max() == 0
        outdated.load()
        Image.new("RGB", (200, 240), "black").save(path)
        assert pixels_of(outdated, FRAMING).min() == 255


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_an_orientation_that_is_edited_in_memory_counts(tmp_path, kind):
    image, exif = Image.new("RGB", (200, 240), "white"), Image.Exif()
    image.paste("black", (0, 0, 200, 120))
    exif[0x0112] = 1
    image.save(tmp_path / "photo", kind, exif=exif)
    with Image.open(tmp_path / "photo") as opened:
        opened.getexif()[0x0112] = 3  # upside down
        found = pixels_of(opened, FRAMING)
    assert found[0].min() > 200
    assert found[-1].max() < 50
