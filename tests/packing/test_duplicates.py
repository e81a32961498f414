import pytest
from PIL import Image, ImageDraw
from support import build, manifest, new_project

WORDS = "VIOLA", "CELLO", "PIANO", "FLUTE", "BANJO", "ORGAN", "SITAR", "BUGLE", "CONGA", "TABLA"


def shirt(word):
    image = Image.new("RGB", (600, 600), "white")
    draw = ImageDraw.Draw(image)
    draw.polygon([(200, 80), (400, 80), (540, 190), (430, 540), (170, 540), (60, 190)], "navy")
    draw.text((320, 175), word, "white", font_size=22)
    return image


@pytest.mark.parametrize("side", [32, 224])
def test_shirts_that_differ_in_a_small_print_are_not_copies_but_a_copy_is(tmp_path, side):
    images = tmp_path / "photos"
    for number, word in enumerate(WORDS):
        folder = images / ("val", "test", "train", "train", "train")[number // 2] / str(number % 2)
        folder.mkdir(parents=True, exist_ok=True)
        shirt(word).save(folder / f"{word}.png", compress_level=1)
    shirt("SITAR").resize((400, 400)).save(images / "test/0/smaller.jpg", quality=80)
    shirt("TABLA").save(images / "val/1/again.webp")
    build(
        root := new_project(tmp_path / "p", "classify", images, pack={"size": [side] * 2}), "pack"
    )
    dropped = {path: row["reason"] for path, row in manifest(root).items() if row["reason"]}
    assert dropped == {
        "test/0/smaller.jpg": "near duplicate of train/0/SITAR.png in train",
        "val/1/again.webp": "near duplicate of train/1/TABLA.png in train",
    }
