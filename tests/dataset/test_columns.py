"""What a table knows beside the label: boxes, groups and its other columns."""

from collections import defaultdict

import numpy as np
import pytest
from PIL import Image
from support import build, manifest, new_project, photo, pixels

from pipeline_alex import PipelineError
from pipeline_alex.packing.packed import Packed
from pipeline_alex.project.inspection import inspect_images


@pytest.mark.parametrize(
    ("header", "cells", "settings"),
    [
        ("x,y,w,h", "4,2,20,10", {}),
        ("width,height,xmin,ymin,xmax,ymax", "40,20,4,2,24,12", {}),
        ("width,height,bbox_x,bbox_y,bbox_width,bbox_height", "40,20,4,2,20,10", {}),
        ("x_1,x_2,y_1,y_2", "4.0,24.0,2.0,12.0", {}),
        ("Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "4,2,24,12", {}),
        ("x_center,y_center,width,height", "0.35,0.35,0.5,0.5", {}),
        ("bbox", '"[4, 2, 20, 10]"', {"box": "bbox"}),
        ("bbox", "4 2 24 12", {"corners": "bbox"}),
        ("l,t,b,d", "4,2,20,10", {"box": ["l", "t", "b", "d"]}),
    ],
)
def test_a_box_is_read_in_each_of_its_forms(folder, header, cells, settings):
    folder.photos("a.jpg", "b.jpg").write("t.csv", f"path,label,{header}\na.jpg,p,{cells}\nb.jpg,q")
    boxes = [entry.box for entry in folder.reading(columns=settings).entries]
    assert boxes == [(4, 2, 20, 10), None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bbox\na.jpg,p,1 1 5 5\nb.jpg,q,2 2 6 6", r"index\.columns\.corners"),
        ("x,y,w,h\na.jpg,p,1,1,5,5\nb.jpg,q,2,2,1.200,6", "line 3: .* could mark thousands"),
        ("x,y,w,h\na.jpg,p,1,1,5,5\nb.jpg,q,2,2,wide,6", "line 3: .* is not a box"),
    ],
)
def test_an_unclear_box_is_refused(folder, text, message):
    folder.photos("a.jpg", "b.jpg").write("t.csv", f"path,label,{text}")
    with pytest.raises(PipelineError, match=message):
        folder.reading()
    assert not any(entry.box for entry in folder.reading(columns={"box": None}).entries)


def test_each_box_of_a_photo_is_packed_as_an_image_in_that_photo_s_split(tmp_path):
    (images := tmp_path / "photos").mkdir()
    rows = ["path,label,x,y,w,h"]
    for n in range(12):
        halves = [pixels(side, n, (16, 16)) for side in (0, 1)]
        Image.fromarray(np.hstack(halves)).save(images / f"{n}.png")
        rows += [f"{n}.png,class{side},{16 * side},0,16,16" for side in (0, 1)]
    (images / "t.csv").write_text("\n".join(rows))
    build(root := new_project(tmp_path / "p", "classify", images), "pack")
    found = manifest(root)
    for n in range(12):
        left, right = (found[f"{n}.png#{x},0,16,16"] for x in (0, 16))
        split = Packed(root / "results/pack")[left["split"]]
        assert (split.image(list(split.paths).index(right["path"])) == pixels(1, n, (16, 16))).all()


@pytest.fixture
def products(tmp_path):
    rows = ["path,category,product_id,brand"]
    for product in range(20):
        for n in range(3):
            photo(tmp_path / f"photos/{product}-{n}.png", product, n)
            rows.append(f"{product}-{n}.png,kind{product % 2},p{product},=brand{product % 3}")
    (tmp_path / "photos/t.csv").write_text("\n".join(rows))
    return new_project(tmp_path, "classify", "photos")


def leaks(root):
    splits = defaultdict(set)
    for row in manifest(root).values():
        splits[row["product_id"]].add(row["split"])
    return sum(len(found) > 1 for found in splits.values())


def test_a_product_stays_in_one_split_unless_that_is_turned_off(products, tmp_path):
    build(products, "pack")
    assert leaks(products) == 0
    apart = new_project(tmp_path / "apart", "classify", products / "photos")
    build(apart, "pack", index={"columns": {"group": None}})
    assert leaks(apart) > 5


def test_a_new_project_groups_by_product(products):
    assert "group from 'product_id'" in "\n".join(
        inspect_images(products / "photos", "classify", [])
    )


def test_other_columns_reach_the_manifest_and_editing_them_packs_nothing(products, caplog):
    build(products, "pack")
    assert manifest(products)["4-0.png"]["brand"] == "'=brand1"
    (table := products / "photos/t.csv").write_text(table.read_text().replace("=brand1", "Acme"))
    with caplog.at_level("INFO", "pipeline_alex"):
        build(products, "pack")
    assert manifest(products)["4-0.png"]["brand"] == "Acme"
    assert "packed 0 of" in caplog.text


@pytest.mark.parametrize("header", ["mainnumber", "lesion_id", "Patient ID"])
def test_the_photos_of_one_product_or_patient_are_a_group(folder, header):
    rows = [(f"{n}.jpg", f"g{n // 2}", "ab"[n // 2 % 2]) for n in range(6)]
    folder.photos(*(row[0] for row in rows)).table("t.csv", ["image", header, "category"], *rows)
    assert folder.facts("group") == {name: group for name, group, _ in rows}


def test_a_category_outranks_odoo_s_type_of_stock(folder):
    rows = [(f"{n}.jpg", ["consu", "product"][n % 2], f"All / {n % 3}") for n in range(6)]
    folder.photos(*(row[0] for row in rows)).table("t.csv", ["image", "type", "categ_id"], *rows)
    assert folder.facts("label") == {name: category for name, _, category in rows}


@pytest.mark.parametrize(
    ("kind", "headers", "label"),
    [
        ("class", ["dx", "dx_type", "sex"], "dx"),
        ("tag", ["Finding Labels", "View", "Patient Gender"], ["Finding Labels"]),
    ],
)
def test_the_likeliest_column_is_offered_first(folder, kind, headers, label):
    rows = [(f"{n}.jpg", f"a{n % 3}", f"b{n % 2}", "MF"[n // 6]) for n in range(12)]
    folder.photos(*(row[0] for row in rows)).table("t.csv", ["image", *headers], *rows)
    assert folder.first_answers(kind)["columns"] == {"label": label}


def test_a_table_gives_the_classes_of_product_folders(folder):
    rows = [(f"tee-{p}/{n}.jpg", f"tee-{p}", f"kind-{p < 'c'}") for p in "abcd" for n in (1, 2)]
    folder.photos(*(row[0] for row in rows)).table("t.csv", ["image", "sku", "category"], *rows)
    assert folder.facts("label") == {name: category for name, _, category in rows}
