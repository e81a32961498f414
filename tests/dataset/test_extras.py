"""Thumbnails and shared pictures are set aside, and real photos are not."""

import pytest
from PIL import Image
from support import build, new_project, photo

from pipeline_alex.dataset.entry import load_entries

CLASSES = ("hat", "coat", "bag")


def ignored(folder, kind="item"):
    return {entry.path for entry in folder.reading(kind).entries if entry.status == "ignored"}


def test_a_thumbnail_is_told_from_another_photo_of_such_a_name(folder):
    copies = {"rug_pico.jpg": 16, "rug_grande.jpg": 48, "rug_32x@3x.jpg": 96, "small/rug.jpg": 32}
    others = ["rug-large.jpg", "rug_zoom.jpg", "rug-120x180.jpg", "medium/rug.jpg"]
    original = Image.radial_gradient("L").convert("RGB")
    original.save(folder.root / "rug.jpg")
    for name in others:
        photo(folder.root / name, size=(256, 256))
    (folder.root / "small").mkdir()
    for name, side in copies.items():
        original.resize((side, side)).save(folder.root / name)
    original.crop((0, 0, 150, 150)).save(folder.root / "rug-150x150.jpg")
    original.crop((0, 0, 90, 90)).save(folder.root / "rug-default_md.jpg")
    folder.photos("cap.jpg").write("t.csv", "path,product\nrug.jpg,1\ncap.jpg,2")
    assert ignored(folder) == {*copies, "rug-150x150.jpg", "rug-default_md.jpg"}


def test_the_folders_of_a_shop_s_cache_are_no_labels(folder):
    rows = [(f"image/catalog/tv{n}.jpg", f"item{n // 2}") for n in range(4)]
    cached = [f"image/cache/catalog/tv{n}-{s}.jpg" for n in range(4) for s in ("74x74w", "500x500")]
    folder.photos(*dict(rows), *cached).table("t.csv", ["image", "sku"], *rows)
    assert folder.facts("label", kind="item") == dict(rows)
    assert ignored(folder) == set(cached)


@pytest.mark.parametrize("kind", ["class", "tag"])
@pytest.mark.parametrize("has_second_photo", [False, True])
def test_one_file_for_many_products_is_set_aside(folder, kind, has_second_photo):
    rows = [(n, CLASSES[n % 3], "soon.jpg" if n < 6 else f"{n}.jpg") for n in range(12)]
    rows += [(n, CLASSES[n % 3], "chart.jpg") for n in range(12) if has_second_photo]
    folder.photos(*{row[2] for row in rows}).table("t.csv", ["sku", "label", "image"], *rows)
    assert folder.facts("label", kind=kind) == {f"{n}.jpg": CLASSES[n % 3] for n in range(6, 12)}


@pytest.mark.parametrize(("kind", "label"), [("class", "type"), ("tag", ["type", "size"])])
def test_the_sizes_of_one_product_keep_their_photo(folder, kind, label):
    rows = [(f"0{size}", "hat", size, "0.jpg") for size in "SML"]
    rows += [(n, "bag", "M", f"{n}.jpg") for n in (1, 2, 3)]
    folder.photos(*{row[3] for row in rows}).table("t.csv", ["sku", "type", "size", "image"], *rows)
    entries = [e for e in folder.reading(kind, columns={"label": label}).entries if e.used]
    assert {entry.path for entry in entries} == {"0.jpg", "1.jpg", "2.jpg", "3.jpg"}
    if kind == "tag":
        assert [e.label for e in entries if e.path == "0.jpg"] == ["size=L|size=M|size=S|type=hat"]


@pytest.mark.parametrize("task", ["match", "classify", "tag"])
def test_products_that_get_their_photos_later_are_not_tied_together(tmp_path, task):
    photo(tmp_path / "photos/soon.png", 99)

    def splits(waiting):
        lines = ["Handle,Title,Type,Image Src"]
        for n in range(45):
            names = ["soon.png"] if n < waiting else [f"{n}-{view}.png" for view in range(2)]
            for view, name in enumerate(names if n >= waiting else ()):
                photo(tmp_path / "photos" / name, n, view)
            lines += [f"p{n},T{n},{CLASSES[n % 3]},{name}" for name in names]
        (tmp_path / "photos/export.csv").write_text("\n".join(lines))
        build(new_project(tmp_path, task, "photos"), "index")
        return {
            e.path: e.split for e in load_entries(tmp_path / "results/index/entries.json") if e.used
        }

    before, after = splits(waiting=27), splits(waiting=0)
    assert (len(before), len(after)) == (36, 90)
    assert before.items() <= after.items()
    assert {after[f"{n}-0.png"] for n in range(27)} == {"train", "val", "test"}
    assert all(after[f"{n}-0.png"] == after[f"{n}-1.png"] for n in range(45))
