import numpy as np
import pytest
from PIL import Image, ImageDraw

from pipeline_alex.images.changes import changed
from pipeline_alex.images.decode import Framing
from pipeline_alex.images.sources import pixels_of
from pipeline_alex.matching.photos import appearance_of, colour_similarities
from pipeline_alex.matching.registration import (
    better_framings,
    has_unusual_surround,
    without_surround,
)

FRAMING = Framing((144, 96))


def product(shape, colour):
    """A polygon that `shape` settles, on a studio's grey."""
    random = np.random.default_rng(shape)
    angles, reach = np.linspace(0, 2 * np.pi, 9)[:-1], random.uniform(0.15, 0.36, 8)
    corners = (0.5 + reach * np.stack([np.cos(angles), np.sin(angles)])).T * (96, 144)
    image = Image.new("RGB", (96, 144), (235, 235, 235))
    ImageDraw.Draw(image).polygon(corners.ravel().tolist(), colour)
    return np.asarray(image)


@pytest.fixture(scope="module")
def catalogue():
    return appearance_of([product(shape, "navy") for shape in range(20)])


def test_a_changed_photo_is_brought_back_by_another_colour_of_its_product(catalogue):
    scene = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    before, after = [], []
    for change in range(15):
        photo = product(change, "firebrick")
        query = changed(photo, scene, change)
        framings = [pixels_of(query, FRAMING), *better_framings(query, catalogue, FRAMING)]
        errors = [np.abs(pixels.astype(float) - photo).mean() for pixels in framings]
        before.append(errors[0])
        after.append(min(errors))
    assert np.median(before) > 15
    assert np.median(after) < 3
    assert max(after) < 8


def test_a_photo_that_is_framed_like_the_catalogue_gets_no_other_framing(catalogue):
    assert not any(better_framings(product(n, "green"), catalogue, FRAMING) for n in range(10))


def test_a_pale_product_on_a_darker_backdrop_is_not_burnt_out(catalogue):
    photo = product(0, "white")
    assert not better_framings(np.where(photo == 235, 180, photo), catalogue, FRAMING)


def test_a_margin_is_cut_off_to_the_pixel():
    photo = product(0, "navy")
    found = without_surround(np.pad(photo, ((9, 30), (20, 4), (0, 0)), constant_values=255))
    assert np.abs(np.subtract(found.shape, photo.shape)).max() <= 2
    assert found.max() == 235


def test_a_margin_is_unusual_unless_it_is_thin_or_the_catalogue_has_one_too(catalogue):
    def padded(shape, width):
        return np.pad(product(shape, "navy"), [(width, width)] * 2 + [(0, 0)], constant_values=255)

    assert has_unusual_surround(padded(30, 20), catalogue)
    assert not has_unusual_surround(padded(30, 2), catalogue)
    assert not has_unusual_surround(padded(30, 20), appearance_of([padded(0, 20)]))


def test_colours_are_alike_whatever_the_shape():
    query, *others = (product(*each) for each in ((0, "red"), (1, "red"), (0, "blue")))
    [[same, other]] = colour_similarities(
        appearance_of([query]), appearance_of(others)["colours"][None]
    )
    assert same > 0.99
    assert other < 0.8
