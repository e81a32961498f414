"""Kinds of product tables: translated, fed to a search engine, linked to parents, or a row each."""

import json

import pytest

from pipeline_alex import PipelineError

CDN = "https://cdn.example/files"
RED, BLUE, BACK, CAP = (
    f"2024/0{n % 2 + 1}/{name}.jpg" for n, name in enumerate(["t-r", "t-b", "t-x", "c-1"])
)
U = {name: f"{CDN}/{name}" for name in (RED, BLUE, BACK, CAP)}
WOO_ROWS = f"""
4,variable,tee,Tee,Shop > Tops,"{U[RED]}, {U[BACK]}",,{{colour}},"Red, Blue"
5,variation,,Tee - Red,,{U[RED]},tee,{{colour}},Red
6,"variation, virtual",t-b,Tee - Blue,,{U[BLUE]},id:4,{{colour}},Blue
7,simple,cap,Cap,Shop > Hats,{U[CAP]},,,"""
FEED = [
    {"id": "t1", "item_group_id": "tee", "image_link": U[RED], "color": "Red"},
    {"id": "t2", "item_group_id": "tee", "image_link": U[BLUE], "color": "Blue"},
    {"id": "cap", "item_group_id": "", "image_link": U[CAP], "color": ""},
]
for row in FEED:
    row |= {"title": "Any", "additional_image_link": U[BACK] if row["item_group_id"] else ""}
    row["product_type"] = "Shop > Tops" if row["item_group_id"] else "Shop > Hats"
ITEMS = "".join(
    "<item>"
    + "".join(f"<g:{k}>{v.replace('>', '&gt;')}</g:{k}>" for k, v in row.items())
    + "</item>"
    for row in FEED
)
EXPORTS = {
    "french.csv": "ID,Type,UGS,Nom,Catégories,Images,Parent,Nom de l'attribut 1,"
    "Valeur(s) de l'attribut 1" + WOO_ROWS.format(colour="Couleur"),
    "finnish.csv": "Tunnus,Tyyppi,Tuotetunnus,Nimi,Osastot,Kuvat,Ylätuote,Ominaisuus 1 nimi,"
    "Ominaisuus 1 arvo(t)" + WOO_ROWS.format(colour="Väri"),
    "japanese.csv": "ID,タイプ,SKU,名前,カテゴリー,画像,親,属性 1 の名前,属性 1 の値"
    + WOO_ROWS.format(colour="色"),
    "feed.txt": "\n".join(
        "\t".join(cells).replace("_", " ") for cells in [FEED[0], *(row.values() for row in FEED)]
    ),
    "feed.xml": f'<rss xmlns:g="urn:g"><channel><title>Shop</title>{ITEMS}</channel></rss>',
    "feed.json": json.dumps({"data": FEED}),
    "parents.csv": f"""sku,parent_sku,category,colour,image,image_2
tee,,Tops,,{BACK},
t1,tee,,Red,{RED},
t2,tee,,Blue,{BLUE},{BACK}
cap,,Hats,,{CAP},""",
    "parent ids.csv": f"""id,parent_id,sku,category,color,photos
1,0,tee,Tops,,{BACK}
2,1,t1,,Red,{RED}
3,1,t2,,Blue,{BLUE}
4,0,cap,Hats,,{CAP}""",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_any_export_gives_products_colours_and_categories(folder, name):
    folder.photos(*U).write(name, EXPORTS[name])
    items = {RED: "tee Red", BLUE: "tee Blue", BACK: "tee", CAP: "cap"}
    if name.startswith("parents"):
        items[BACK] = "tee Blue"
    assert folder.facts("label", "variant", kind="item") == items
    assert folder.facts("label", "group") == dict.fromkeys(U, "Tops tee") | {CAP: "Hats cap"}


def test_bigcommerce_s_rows_of_variants_and_images_belong_to_the_product_above(folder):
    folder.photos(*U).table(
        "t.csv",
        ["Item", "ID", "Name", "Options", "Variant Image URL", "Internal Image URL (Export)"],
        ["Product", 1, "Tee", "", "", ""],
        [
            "Variant",
            8,
            "",
            "Type=Swatch|Name=Color|Value=Red:#F00Type=Radio|Name=Size|Value=S",
            U[RED],
        ],
        ["Variant", 9, "", "Type=Swatch|Name=Color|Value=Blue", U[BLUE], ""],
        ["Image", 2, "", "", "", U[BACK]],
        ["Product", 2, "Cap", "", "", ""],
        ["Image", 3, "", "", "", U[CAP]],
    )
    expected = {RED: "1 Red", BLUE: "1 Blue", BACK: "1", CAP: "2"}
    assert folder.facts("label", "variant", kind="item") == expected


@pytest.mark.parametrize(
    "header",
    [
        "Title,Type,Main image,Other image 1,Other image 2",
        "Artikelnummer,Kategorie,Bild 1,Bild 2,Bild 3",
        "name,category,front,back,detail",
        "Product ID [Non Editable],Type,main_image_url,other_image_url1,other_image_url2",
    ],
)
@pytest.mark.parametrize("start", ["", f"{CDN}/"])
def test_a_row_with_several_image_columns_is_a_product(folder, header, start):
    rows = [["tee", "Tops", *(start + n for n in (RED, BLUE, BACK))], ["cap", "Hats", start + CAP]]
    folder.photos(*U).table("t.csv", header.split(","), *rows)
    assert folder.facts("label", kind="item") == dict.fromkeys(U, "tee") | {CAP: "cap"}
    assert len(set(folder.facts("label", "group").values())) == 2


def test_a_mask_or_a_thumbnail_is_not_a_second_photo(folder):
    rows = [[f"{n}.jpg", f"{n}m.jpg", f"{n}t.jpg", "x"] for n in "ab"]
    folder.photos(*(name for row in rows for name in row[:3]))
    folder.table("t.csv", ["image", "mask_image", "thumbnail", "label"], *rows)
    assert folder.facts("label") == {"a.jpg": "x", "b.jpg": "x"}


def test_a_plain_table_with_woocommerce_s_headers_is_plain(folder):
    rows = ["SKU,Name,Type,Images,Split", "1,A,hat,a.jpg,train", "2,B,cap,b.jpg,test"]
    folder.photos("a.jpg", "b.jpg").write("t.csv", "\n".join(rows))
    assert folder.facts("label", "split") == {"a.jpg": "hat train", "b.jpg": "cap test"}


def shopify(folder, header, *rows):
    folder.photos(*(f"{n}.jpg" for n in range(len(rows))))
    lines = [f"{row},{n}.jpg" for n, row in enumerate(rows)]
    return folder.write("t.csv", "\n".join([f"Handle,{header},Image Src", *lines]))


def test_handles_of_one_title_and_vendor_are_colourways(folder):
    header = (
        "Title,Vendor,Option1 Name,Option1 Value,Kolor (product.metafields.shopify.color-pattern)"
    )
    rows = ["tee-red,Tee,Acme,Color,Red,", "tee-red,,,,,", "tee-blue,Tee,Acme,Size,S,Blue"]
    found = shopify(folder, header, *rows, "tee,Tee,Other,,,").facts(
        "label", "variant", kind="item"
    )
    assert list(found.values()) == ["tee-blue Red", "tee-blue Red", "tee-blue Blue", "tee"]


def test_a_colour_metafield_may_name_several(folder):
    shopify(folder, "Color (product.metafields.shopify.color-pattern)", "a,black; white", "b,red")
    found = folder.facts("label", kind="tag", columns={"label": ["Color"]})
    assert list(found.values()) == ["Color=black|Color=white", "Color=red"]


def test_the_class_is_the_category_that_is_filled_in(folder):
    rows = ["a,Caps,Hats", "b,,Hats", "c,,Tops", "d,,Uncategorized"]
    found = shopify(folder, "Type,Product category", *rows).facts("label")
    assert list(found.values()) == ["Hats", "Hats", "Tops"]


def test_an_export_with_no_category_has_no_classes(folder):
    with pytest.raises(PipelineError, match=r"(?s)no product a category.*task: match"):
        shopify(folder, "Title,Type", "a,A,", "b,B,").reading()


def test_categories_keep_apart_and_a_grouped_row_labels_nothing(folder):
    paths = ["Men/Tops", "Women/Tops", r"Women/Hats\/Caps", "", "Sets"]
    rows = [[n, "simple", f"Default Category/{path}", f"{n}.jpg"] for n, path in enumerate(paths)]
    rows[-1][1::2] = "grouped", "0.jpg"
    folder.photos(*(f"{n}.jpg" for n in range(4)))
    folder.table("t.csv", ["sku", "product_type", "categories", "base_image"], *rows)
    assert list(folder.facts("label").values()) == ["Men/Tops", "Women/Tops", "Hats/Caps"]


@pytest.mark.parametrize("kind", ["item", "class"])
@pytest.mark.parametrize("are_copies", [False, True])
def test_a_picture_that_many_products_share_is_set_aside(folder, kind, are_copies):
    rows = [["product", "category", "image"]]
    for n in range(5):
        chart = f"chart{n * are_copies}.jpg"
        folder.photos(f"{n}.jpg", "chart0.jpg").write(
            chart, (folder.root / "chart0.jpg").read_bytes()
        )
        rows += [[n, n % 2, f"{n}.jpg"], [n, n % 2, chart]]
    assert list(folder.table("t.csv", *rows).facts("label", kind=kind)) == [
        f"{n}.jpg" for n in range(5)
    ]


def test_sizes_that_are_listed_as_products_keep_their_photo(folder):
    rows = [[f"{n}-{size}", f"{n}.jpg"] for n in range(3) for size in "SML"]
    folder.photos("0.jpg", "1.jpg", "2.jpg").table("t.csv", ["product", "image"], *rows)
    assert len(folder.facts("label", kind="item")) == 3


def test_a_shop_s_thumbnails_are_not_photos_to_label(folder):
    small = [
        "p/tee-150x150.jpg",
        "p/tee-300x200.jpg.webp",
        "p/tee_grande.jpg",
        "cache/9f/p/cap.jpg",
    ]
    folder.photos("p/tee.jpg", "p/cap.jpg", "p/rug-200x300.jpg", *small)
    folder.write("t.csv", "path,product\np/tee.jpg,1\np/cap.jpg,2")
    aside = {e.path for e in folder.reading("item").entries if e.status == "ignored"}
    assert aside == set(small)


@pytest.mark.parametrize(
    ("urls", "file"),
    [
        (["0145872/front.jpg", "0145873/back.jpg"], "old-shoot/front.jpg"),
        (["0145872/look.jpg", "0145873/look.jpg"], "old-shoot/look.jpg"),
        (["photo.jpg?id=1", "photo.jpg?id=2"], "photo.jpg"),
    ],
)
def test_a_url_does_not_take_another_photo_of_its_name(folder, urls, file):
    folder.photos(file, "tee-red.jpg")
    rows = [(f"{CDN}/{url}", n) for n, url in enumerate([*urls, "tee-red.jpg?v=2"])]
    assert folder.table("t.csv", ["url", "item"], *rows).facts("label") == {"tee-red.jpg": "2"}


def test_a_url_takes_the_file_that_mirrors_its_path(folder):
    names = ["0145872/front.jpg", "0145873/front.jpg"]
    rows = [(f"{CDN}/{name}?v={n}", name[:7]) for name in names for n in (1, 2)]
    folder.photos(*names, "old/front.jpg").table("t.csv", ["url", "item"], *rows)
    assert folder.facts("label", kind="item") == {name: name[:7] for name in names}


def test_a_table_s_only_url_does_not_take_any_front(folder):
    rows = [(f"{CDN}/0145872/front.jpg", "hat"), ("a.jpg", "cap")]
    folder.photos("old-shoot/front.jpg", "a.jpg").table("t.csv", ["image", "label"], *rows)
    assert folder.facts("label") == {"a.jpg": "cap"}


def test_numbered_urls_in_one_folder_take_their_files(folder):
    rows = [(f"{CDN}/{n}.jpg", f"class{n}") for n in (1, 2)]
    folder.photos("all/1.jpg", "all/2.jpg").table("t.csv", ["image", "label"], *rows)
    assert folder.facts("label") == {"all/1.jpg": "class1", "all/2.jpg": "class2"}


def test_home_is_a_category_like_any_other(folder):
    found = shopify(folder, "Type", "a,Home", "b,Hats").facts("label")
    assert list(found.values()) == ["Home", "Hats"]
