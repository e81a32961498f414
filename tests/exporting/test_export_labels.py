"""An import file adds what review has settled to a shop, and erases nothing."""

import csv
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from shop_models import Magento, Shopify, WooCommerce
from support import build, contents, correct, new_project, photo, table

from pipeline_alex.dataset.tags import tags_of
from pipeline_alex.indexing import index_of
from pipeline_alex.workspace import Project

URL = ("--photos-url", "https://photos.example.invalid/new/")
NAME = '=SUM(1), "Größe" | 5'
OUT = Path("import.csv")


@pytest.fixture(params=[Magento, Shopify, WooCommerce])
def shop(request, cli, tmp_path):
    return request.param(tmp_path / "export")


def start(images, task="match", **columns):
    return new_project(Path(), task, images, index={"columns": columns})


def answer(*rows):
    correct(Path())
    with Path("config/corrections.csv").open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def file(number, label, colour="", action="confirm", suffix="png"):
    path = Project.open().filed.add(photo(Path(f"new/{number}.{suffix}"), 50 + number))
    answer((action, path, label), *[("colour", path, colour)] * bool(colour))


def labelled(corrected=True):
    project = Project.open()
    if not corrected:
        root = shutil.copytree("config", "fresh/config", dirs_exist_ok=True).removesuffix("config")
        Path(root, "config/corrections.csv").unlink()
        project = Project.open(Path(root))
    return [e for e in index_of(project, project.scan).entries if e.label]


def export(cli, *options):
    return cli("export", "labels", "--out", OUT, *options)


def test_filed_photos_and_new_products_reach_the_shop_and_nothing_is_lost(cli, shop):
    start(shop.folder)
    file(0, "001", "blue")
    file(1, "001", "Green", suffix="tiff")
    file(2, "002", action="assign")
    for number, colour in enumerate(["Red", "Red", "Teal"], 3):
        file(number, "new-0000aaaa", colour)
    file(6, "new-0000bbbb", "Red")
    answer(("name", "new-0000aaaa", NAME), ("name", "new-0000bbbb", "007"))
    before, expected = shop.cells(), sorted(entry.label for entry in labelled())
    said = export(cli, *URL)
    assert "7 photos (6 confirmed, 1 model-labelled), 2 new products" in said.err
    assert "001 (+P 1): add the colour Green" in said.out
    assert "new-0000bbbb (007) is a new draft" in said.out
    assert {Image.open(path).format for path in Path("import-photos").iterdir()} == {"PNG", "JPEG"}
    cells = [cell for row in table(OUT) for cell in row.values()]
    assert not [cell for cell in cells if cell.startswith(tuple("=+@-")) and cell != "-1"]
    assert not [cell for cell in cells if cell.startswith("003")]

    shop.take(OUT)
    assert before <= shop.cells()
    assert {NAME, "007"} <= shop.drafts()
    assert not [name for name in shop.drafts() if "P " in name]
    assert not [cell for cell in shop.cells() - before if "price" in cell[1].lower()]
    read = labelled(corrected=False)
    assert sorted(entry.label for entry in read) == expected
    assert {"Red", "Teal"} <= {entry.variant for entry in read if entry.label == "new-0000aaaa"}
    if isinstance(shop, Magento):
        assert [e.label for e in read if e.variant == "Blue"].count("001") == 2
    said = export(cli, *URL)
    assert "nothing new" in said.err
    assert (table(OUT), Path("import-photos").exists()) == ([], False)
    [reminder] = said.out.splitlines()
    assert "add the colour Green" in reminder
    colours = sorted(entry.variant for entry in labelled() if entry.label == "001")
    assert colours == ["Blue", "Blue", "Green", "Red"]


def test_the_next_export_need_not_bring_the_imported_photos(cli, shop, said):
    build(start(shop.folder), "index")
    file(0, "001")
    file(1, "scarf")
    expected = {entry.content: entry.label for entry in labelled()}
    export(cli, *URL)
    shop.take(OUT)
    for path in shop.folder.glob("media/*_1.jpg"):
        path.unlink()
    build(Path(), "pack")
    assert {entry.content: entry.label for entry in labelled()} == expected
    assert not [entry for entry in labelled() if entry.filed or not entry.used]
    assert not [message for message in said if "URL" in message or "missing" in message]
    assert "nothing new" in export(cli, *URL).err


def test_a_typed_colour_outlasts_a_gallery_but_not_the_shops_own_word(cli, tmp_path):
    shop = WooCommerce(tmp_path / "export")
    del shop.rows[2]  # so that 000 comes only in red
    shop.rows[0]["Attribute 1 value(s)"] = "Red"
    shop.export()
    start(shop.folder)
    file(0, "000", "Green")
    file(1, "Scarf", "Pink")
    export(cli)
    shop.take(OUT)
    shop.rows[-1]["Attribute 1 value(s)"] = "Rose"
    shop.export()
    imported = {e.label: e.variant for e in labelled() if e.file.endswith("_1.jpg")}
    assert imported == {"000": "Green", "Scarf": "Rose"}


def test_exported_photos_look_the_same_hold_no_metadata_and_are_known_when_they_return(cli):
    build(new_project(Path()), "index")
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif.update({0x0112: 6, 0x013B: "SECRET"})
    exif.get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 0.0), 0x12: "SECRET"})
    text.add_itxt("XML:com.adobe.xmp", "SECRET")
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    private = {"exif": exif, "xmp": b"SECRET", "comment": b"SECRET", "pnginfo": text}
    originals = {}
    for number, suffix in enumerate(["jpg", "jpeg", "png", "gif", "webp"]):
        image = Image.open(photo(Path("plain.png"), 50 + number, size=(48, 32)))
        original = Path(f"original.{suffix}")
        image.save(original, **private, icc_profile=profile, progressive=suffix == "jpeg")
        assert b"SECRET" in original.read_bytes()
        original.write_bytes(original.read_bytes() + b"a phone's SECRET video")
        path = Project.open().filed.add(original)
        answer(("confirm", path, "label1"))
        originals[Path(path).stem[-12:]] = Image.open(original)
    export(cli)
    for path in Path("import-photos").iterdir():
        copy, original = Image.open(path), originals.pop(path.stem[-12:])
        assert b"SECRET" not in path.read_bytes()
        assert set(copy.getexif()) <= {0x0112}
        shown, expected = map(ImageOps.exif_transpose, (copy, original))
        assert shown.size == expected.size
        if copy.format == original.format:
            assert (shown.tobytes(), copy.info["icc_profile"]) == (expected.tobytes(), profile)
        shutil.copy(path, f"photos/label1/renamed-{len(originals)}{path.suffix}")
    assert not originals
    assert not [entry.path for entry in labelled() if entry.filed]


def test_a_new_product_never_takes_an_existing_code_and_keeps_the_one_it_gets(cli, shop):
    start(shop.folder)
    label = "001-S-Red" if isinstance(shop, Magento) else "#001"
    file(0, label)
    before = shop.cells()
    said = export(cli, *URL)
    assert ("shop already has the code" in said.out) != isinstance(shop, WooCommerce)
    shop.take(OUT)
    assert before <= shop.cells()
    file(1, label)
    assert "1 photo (1 confirmed, 0 model-labelled)\n" in export(cli, *URL).err
    shop.take(OUT)
    assert shop.drafts() == {label}


def test_what_an_import_cannot_do_is_listed(cli, shop):
    start(shop.folder)
    answer(
        ("merge", "001", "002"),
        ("relabel", "media/p3-Blue.png", "004"),
        ("exclude", "media/p5-Red.png", ""),
    )
    before = shop.cells()
    for _ in range(2):
        lines = export(cli).out.splitlines()
        assert lines[:2] == [
            "001 (+P 1): merge it into 002 (+P 2).",
            "003 (+P 3): remove media/p3-Blue.png, which shows 004 (+P 4).",
        ]
        assert lines[2].startswith("005 (+P 5): media/p5-Red.png is excluded")
        shop.take(OUT)
    assert table(OUT) == []
    assert before <= shop.cells()
    assert {e.label for e in labelled(corrected=False) if "p3-Blue" in e.file} == {"003", "004"}


def test_a_tag_cell_is_set_for_the_product_in_the_shops_spelling(cli, shop):
    colour = "color" if isinstance(shop, Magento) else "Color"
    start(shop.folder, "tag", label=["material", colour])
    answer(
        ("confirm", "media/p0-Red.png", "material=Lycra®"),
        ("confirm", "media/p2-Red.png", "material=Wool|material=Silk, raw"),
        ("confirm", "media/p3-Red.png", "material="),
        ("confirm", "media/p4-Red.png", f"{colour}=Blue"),
        ("confirm", "media/p6-Red.png", "material=Lycra®"),
        ("confirm", "media/p6-Blue.png", "material=Wool"),
    )
    before, said = shop.cells(), export(cli)
    assert "2 changed labels" in said.err
    assert "003 (+P 3): in material, remove Wool (the file never empties a cell)." in said.out
    assert f"004 (+P 4): in {colour}, change Red to Blue (buyers choose" in said.out
    assert "6): in material, change Wool to Lycra® (the answers for its photos differ)" in said.out
    shop.take(OUT)
    assert [value.removeprefix("material=") for *_, value in before - shop.cells()] == ["Wool"]
    assert not {"Lycra®", "Lycra&reg;"} <= set(re.findall("Lycra(?:®|&reg;)", str(shop.rows)))
    tags = {entry.file: set(tags_of(entry.label)) for entry in labelled(corrected=False)}
    assert tags["media/p0-Blue.png"] == {"material=Lycra®", f"{colour}=Blue"}
    assert tags["media/p2-Red.png"] == {"material=Wool", "material=Silk, raw", f"{colour}=Red"}
    export(cli)
    assert table(OUT) == []


def test_an_answer_for_a_shared_photo_changes_no_product(cli, tmp_path):
    shop = Magento(tmp_path / "export")
    next(row for row in shop.rows if row["sku"] == "003")["additional_images"] = "/p0-Red.png"
    shop.export()
    start(shop.folder, "tag", label=["material"])
    answer(("confirm", "media/p0-Red.png", "material=Silk"))
    assert "change Wool to Silk (several products share this photo)" in export(cli).out
    assert table(OUT) == []
    answer(("confirm", "media/p0-Blue.png", "material=Silk"))
    assert "several" not in export(cli).out
    assert [row["sku"] for row in table(OUT)] == ["000"]


def test_a_class_takes_the_place_of_the_products_category(cli, shop):
    start(shop.folder, "classify")
    answer(*[("confirm", f"media/p0-{colour}.png", "Coats") for colour in ("Red", "Blue")])
    before, said = shop.cells(), export(cli)
    shop.take(OUT)
    lost = {value for *_, value in before - shop.cells()}
    assert lost == {Magento: set(), Shopify: {"Hats"}, WooCommerce: {"Shop > Hats"}}[type(shop)]
    assert ("take it out of the category" in said.out) == isinstance(shop, Magento)
    assert {e.label for e in labelled(corrected=False) if "p0" in e.file} == {"Coats"}
    export(cli)
    assert table(OUT) == []


def test_a_draft_waits_if_its_columns_would_be_blank_for_other_products(cli, tmp_path):
    shop = WooCommerce(tmp_path / "export")
    for row in shop.rows:
        del row["Published"]
    shop.export()
    start(shop.folder)
    file(0, "001")
    file(1, "Scarf")
    assert "Scarf is new, and is left for the next export" in export(cli).out
    assert "Published" not in table(OUT)[0]
    shop.take(OUT)
    export(cli)
    assert [(row["SKU"], row["Published"]) for row in table(OUT)] == [("Scarf", "-1")]


def test_another_shops_format_gets_only_what_is_safe_without_its_export(cli):
    new_project(Path())
    file(0, "label1")
    file(1, "Scarf")
    assert (
        "--photos-url https"
        in cli("export", "labels", "--out", OUT, "--format", "shopify", code=1).err
    )
    assert not OUT.exists()
    for form, code in (("shopify", "Handle"), ("woocommerce", "SKU")):
        assert "label1: add filed/" in export(cli, "--format", form, *URL).out
        assert [row[code].lower() for row in table(OUT)] == ["scarf"]
    export(cli, "--format", "magento")
    [row] = table(OUT)
    assert (row["sku"], Path(row["additional_images"]).is_file()) == ("label1", True)
    export(cli)
    assert {(row["label"], row["source"]) for row in table(OUT)} == {
        ("label1", "confirmed"),
        ("Scarf", "confirmed"),
    }


@pytest.mark.parametrize(
    ("task", "header", "cells", "label", "value"),
    [
        ("match", "sku", lambda n: f"00{n % 6}", "sku", "003"),
        ("classify", "kind", lambda n: "ab"[n % 2], "kind", "=b, c"),
        ("tag", "tags", lambda n: ("a;b", "b", "c")[n % 3], "tags", "b|c"),
        ("tag", "fit,use", lambda n: ("a,b", "c,d")[n % 2], ["fit", "use"], "use=d|use=e"),
        ("tag", "sun,sea", lambda n: ("x,", ",x", "x,x")[n % 3], ["sun", "sea"], "sea"),
    ],
)
def test_plain_rows_replace_those_of_the_table(cli, tmp_path, task, header, cells, label, value):
    rows = [f"{photo(tmp_path / f'data/{n}.png', n).name},{cells(n)},note {n}" for n in range(18)]
    (listing := tmp_path / "data/list.csv").write_text("\n".join([f"file,{header},memo", *rows]))
    start(listing.parent, task, label=label)
    answer(("confirm", "0.png", value), ("confirm", "1.png", labelled()[1].label))
    if task == "match":
        file(0, "002")
    expected = {entry.content: entry.label for entry in labelled()}
    export(cli)
    new = table(OUT)
    assert len(new) == 1 + (task == "match")
    assert "note 0" in {row["memo"] for row in new}
    merged = {row["file"]: row for row in table(listing) + new}
    with listing.open("w", newline="") as text:
        csv.writer(text).writerows([new[0], *(row.values() for row in merged.values())])
    if task == "match":
        shutil.copytree("import-photos", "data/import-photos")
    assert {entry.content: entry.label for entry in labelled(corrected=False)} == expected
    export(cli)
    assert table(OUT) == []


def test_only_an_untouched_earlier_export_is_replaced(cli, tmp_path):
    shop = Magento(tmp_path / "export")
    start(shop.folder)
    file(0, "001")
    export(cli)
    export(cli)

    def refused(out):
        before = contents(tmp_path)
        assert "Name another file" in cli("export", "labels", "--out", out, code=1).err
        assert contents(tmp_path) == before

    refused(shutil.copy("export/products.csv", "own.csv"))
    refused("export/import.csv")
    refused("config/corrections.csv")
    own = photo(Path("import-photos/own.png"))
    refused(OUT)
    own.unlink()
    OUT.write_text(OUT.read_text().replace("001", "002"))
    refused(OUT)
    OUT.unlink()
    [copy] = Path("import-photos").iterdir()
    shop.rows[0]["base_image"] = str(copy.resolve())
    shop.export()
    refused(OUT)
