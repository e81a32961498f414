"""Exports in the columns that each shop's own documentation gives."""

import csv
import re

import pytest

from pipeline_alex import PipelineError

CDN = "https://cdn.shop.example/files"
SHOPIFY = f"""Handle,Title,Body (HTML),Vendor,Type,Tags,Option1 Name,Option1 Value,Option2 Name,\
Option2 Value,Variant SKU,Image Src,Image Position,Variant Image,\
Fabric (product.metafields.shopify.fabric)
tee,Tee,"<p>Soft,
thin</p>",Acme,Tops,"sale, summer",Size,S,Color,Red,T-SR,{CDN}/tee-blue.jpg?v=1,1,\
{CDN}/tee-red.jpg?v=1,cotton; silk
tee,,,,,,,M,,Red,T-MR,{CDN}/tee-red.jpg?v=1,2,{CDN}/tee-red.jpg?v=1,
tee,,,,,,,S,,Blue,T-SB,,,{CDN}/tee-blue.jpg?v=1,
tee,,,,,,,,,,,{CDN}/tee%20back.jpg,3,,
card,Gift card,,Acme,Cards,,Title,Default Title,,,,,,,
cap,Cap,,Acme,Hats,summer,Colour,Red,,,C-R,{CDN}/cap.jpg,1,{CDN}/cap.jpg,cotton
"""
MAGENTO = """sku,store_view_code,attribute_set_code,product_type,categories,name,base_image,\
small_image,additional_attributes,configurable_variations,additional_images
T-SR,,Top,simple,Default/Tops,Tee-S-Red,/t/e/tee-red.jpg,no_selection,"size=S,color=Red",,
T-MR,,Top,simple,Default/Tops,Tee-M-Red,/t/e/tee-red.jpg,,"size=M,color=Red",,
T-SB,,Top,simple,Default/Tops,Tee-S-Blue,/t/e/tee-blue.jpg,,"size=S,color=Blue",,
tee,,Top,configurable,"Default,Default/Tops",Tee,/t/e/tee-blue.jpg,,"fabric=cotton|silk",\
"sku=T-SR,size=S,color=Red|sku=T-MR,size=M,color=Red|sku=T-SB,size=S,color=Blue",\
"/t/e/tee-blue.jpg,/t/e/tee back.jpg"
tee,fr,Top,configurable,,Maillot,,,,,
cap,,Hat,simple,Default/Hats,Cap,/c/a/cap.jpg,/c/a/cap.jpg,"color=Red,fabric=cotton",,
"""
WOOCOMMERCE = f"""ID,Type,SKU,Name,Categories,Images,Parent,Attribute 1 name,Attribute 1 value(s),\
Attribute 2 name,Attribute 2 value(s)
4,variable,tee,Tee,"Clothing > Tops, Sale","{CDN}/tee-blue.jpg, {CDN}/tee%20back.jpg",,\
Color,"Blue, Red",Fabric,"cotton, silk"
5,variation,T-SR,Tee - Red,,{CDN}/tee-red.jpg,tee,Color,Red,Size,S
6,variation,,Tee - Red,,{CDN}/tee-red.jpg,id:4,Color,Red,Size,M
7,variation,T-SB,Tee - Blue,,{CDN}/tee-blue.jpg,id:4,Color,Blue,Size,
8,simple,cap,Cap,Clothing > Hats,{CDN}/cap.jpg,,Color,Red,Fabric,cotton
9,grouped,both,Both,Clothing,"{CDN}/cap.jpg, {CDN}/tee-red.jpg",,,,,
"""
RED, BLUE, BACK = (f"media/t/e/tee{name}.jpg" for name in ("-red", "-blue", " back"))
CAP = "media/c/a/cap.jpg"


@pytest.fixture(params=[SHOPIFY, MAGENTO, WOOCOMMERCE], ids=["Shopify", "Magento", "WooCommerce"])
def shop(folder, request):
    return folder.photos(RED, BLUE, BACK, CAP).write("export.csv", request.param)


def test_the_parent_is_the_item_and_the_colour_is_the_variant(shop):
    expected = {RED: "tee Red", BLUE: "tee Blue", BACK: "tee", CAP: "cap Red"}
    assert shop.facts("label", "variant", kind="item") == expected
    entries = shop.reading("item").entries
    assert len(entries) == 4
    assert all({"Tee", "Cap"} & set(entry.columns.values()) for entry in entries)


def test_the_category_is_the_class_and_a_product_is_a_group(shop):
    expected = dict.fromkeys([RED, BLUE, BACK], "Tops tee") | {CAP: "Hats cap"}
    assert shop.facts("label", "group") == expected


def test_attributes_are_tags(shop):
    found = shop.facts("label", kind="tag", columns={"label": ["colour", "fabric"]})
    assert found[RED] == "colour=Red|fabric=cotton|fabric=silk"
    assert found[BACK] == "fabric=cotton|fabric=silk"
    assert found[CAP] == "colour=Red|fabric=cotton"
    assert "color=red" in shop.facts("label", kind="tag")[CAP].lower().split("|")


def test_a_colour_can_be_the_class(shop):
    assert shop.facts("label", columns={"label": "color"}) == {RED: "Red", BLUE: "Blue", CAP: "Red"}


@pytest.mark.parametrize("export", [SHOPIFY, WOOCOMMERCE])
def test_an_export_without_its_photos_says_how_to_fetch_them(folder, export):
    with pytest.raises(PipelineError, match=r"index\.download: true"):
        folder.write("export.csv", export).reading("item")


def test_the_order_of_an_export_s_columns_does_not_matter(shop):
    before = shop.facts("label", "variant", kind="item")
    with (shop.root / "export.csv").open(newline="") as file:
        shop.table("export.csv", *(row[::-1] for row in list(csv.reader(file))))
    assert shop.facts("label", "variant", kind="item") == before


def test_a_blank_product_cell_continues_the_row_above(folder):
    rows = ["Handle,Title,Image Src", "tee,Tee,a.jpg", ",,b.jpg", "cap,Cap,c.jpg"]
    folder.photos("a.jpg", "b.jpg", "c.jpg").write("export.csv", "\n".join(rows))
    assert folder.facts("label", kind="item") == {"a.jpg": "tee", "b.jpg": "tee", "c.jpg": "cap"}


def test_a_photo_keeps_its_colour_among_its_columns(shop):
    columns = {entry.path: entry.columns for entry in shop.reading("item").entries}
    assert "Red" in columns[RED].values()
    assert "Blue" in columns[BLUE].values()


@pytest.mark.parametrize(
    "export",
    [
        """Handle,Option1 Name,Option1 Value,Variant Price,Image Src,Variant Image
tee,Color,Red,10,blue.jpg,red.jpg
tee,,Blue,25,red.jpg,blue.jpg""",
        """ID,Type,SKU,Regular price,Images,Parent,Attribute 1 name,Attribute 1 value(s)
1,variable,tee,,"blue.jpg, red.jpg",,Color,"Red, Blue"
2,variation,,10,red.jpg,tee,Color,Red
3,variation,,25,blue.jpg,tee,Color,Blue""",
        """sku,price,base_image,configurable_variations
tee,10,blue.jpg,"sku=r,color=Red|sku=b,color=Blue"
r,10,red.jpg,
b,25,blue.jpg,""",
    ],
    ids=["Shopify", "WooCommerce", "Magento"],
)
def test_each_colour_has_its_own_price(folder, export):
    entries = (
        folder.photos("red.jpg", "blue.jpg").write("export.csv", export).reading("item").entries
    )
    prices = {e.path: cell for e in entries for name, cell in e.columns.items() if "rice" in name}
    assert prices == {"red.jpg": "10", "blue.jpg": "25"}


def test_html_entities_read_as_the_shop_shows_them(folder):
    rows = [
        "Handle,Image Src,Type,Tags,Fabric (product.metafields.custom.fabric)",
        'tee,a.jpg,Tops &amp; Tees,"Lycra&reg;, Men&#39;s, Pens&notes;",Wool &amp; Silk; Linen',
    ]
    folder.photos("a.jpg").write("export.csv", "\n".join(rows))
    found = folder.facts("label", kind="tag", columns={"label": ["Type", "Tags", "Fabric"]})
    assert found["a.jpg"].split("|") == [
        *("Fabric=Linen", "Fabric=Wool & Silk"),
        *("Tags=Lycra®", "Tags=Men's", "Tags=Pens&notes;", "Type=Tops & Tees"),
    ]


def test_the_explanation_names_a_photo_column_that_the_export_has(shop):
    explained = "\n".join(shop.reading("item").explanation())
    assert re.search("path from '(Image Src|base_image|Images)'", explained)


def test_a_colour_is_one_however_its_rows_spell_it(folder):
    rows = ["Handle,Option1 Name,Option1 Value,Image Src,Variant Image", "tee,Color,Red,,a.jpg"]
    rows += ["tee,,red,,a.jpg", "tee,,red,,b.jpg", "tee,,Blue,,c.jpg"]
    folder.photos("a.jpg", "b.jpg", "c.jpg").write("export.csv", "\n".join(rows))
    assert folder.facts("variant", kind="item") == {"a.jpg": "Red", "b.jpg": "Red", "c.jpg": "Blue"}


def test_a_product_type_does_not_outrank_a_product_category_in_silence(folder):
    folder.photos("a.jpg", "b.jpg", "c.jpg").table(
        "odoo.csv",
        ("Image", "Product Type", "Product Category"),
        ("a.jpg", "Consumable", "Hats"),
        ("b.jpg", "Storable", "Hats"),
        ("c.jpg", "Storable", "Bags"),
    )
    with pytest.raises(PipelineError, match="both 'Product Type' and 'Product Category'"):
        folder.reading()


def test_an_amazon_listing_with_no_parent_is_its_own_product(folder):
    folder.photos("a.jpg", "b.jpg", "c.jpg").table(
        "listings.csv",
        ("Seller SKU", "Main Image URL", "Parent SKU"),
        ("A-1", "a.jpg", "A"),
        ("A-2", "b.jpg", "A"),
        ("C", "c.jpg", ""),
    )
    assert folder.facts("label", kind="item") == {"a.jpg": "A", "b.jpg": "A", "c.jpg": "C"}


def test_a_photo_that_sizes_with_no_parent_share_is_counted_once(folder):
    folder.photos("a.jpg", "b.jpg").table(
        "products.csv",
        ("sku", "product_type", "base_image"),
        ("A-S", "simple", "a.jpg"),
        ("A-M", "simple", "a.jpg"),
        ("B", "simple", "b.jpg"),
    )
    assert any("names 2 images" in line for line in folder.reading("item").details)
