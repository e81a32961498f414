"""Each shop's export, described for the one reader in shop_exports.py.

Headers are given as `header_key` spells them, with a space between alternatives.
"""

from dataclasses import dataclass

from pipeline_alex.config.schema import Format


@dataclass(frozen=True)
class ShopFormat:
    title: str
    signature_headers: tuple[str, ...]  # what identifies it: one header from each of these
    item: str  # a row's own code
    photos: str  # a regular expression, as are the next two
    numbered_photos: str = ""  # as many columns as the product with the most photos needs
    variant_photos: str = ""  # with these, the other photos are the product's and have no colour
    parent: str = ""  # names the row's parent, by its code or its `id`
    lists_children: bool = False  # the `parent` column is filled in the parent's row instead
    joins_by_title: bool = False  # a product may be listed again for each colour
    is_translated: bool = False  # in any language, so its rows' types are known by their values
    row_type: str = ""  # the type of a row
    child_types: str = ""  # these belong to the product above them
    translation: str = ""  # filled in a row that repeats a product in another language
    category: str = ""
    root_category: str = ""  # that every product is in
    category_step: str = ">"
    between_categories: str = ","
    colour: str = "Color"  # what the colour's column is called here
    options: str = ""  # a regular expression for the numbered columns of names and their values
    options_describe: bool = False  # the options are the product's attributes too
    attribute_headers: str = ""  # columns with several in a cell
    attribute_pattern: str = ""  # a regular expression for one of those, with its name and value
    metadata_headers: str = ""  # of dozens of columns, those that describe a product; "*" for all


_USUAL = """name title vendor brand brands manufacturer type productcategory tags categories price
    variantprice regularprice attributesetcode customproducttype standardizedproducttype"""
# WooCommerce translates its headers: German, French, Spanish, Italian, Dutch, Portuguese, Polish.
_WOO_KEPT = """nom nombre nome naam nazwa marken marques marcas marchi merken schlagwörter
    étiquettes etiquetas tag tagi regulärerpreis tarifrégulier precionormal prezzodilistino
    reguliereprijs preço cena"""
WOO_ROW_TYPES = "simple variable variation grouped external bundle subscription composite booking"

SHOPS: dict[Format, ShopFormat] = {
    "shopify": ShopFormat(
        "Shopify",
        signature_headers=("handle urlhandle", "imagesrc productimageurl"),
        item="handle urlhandle",
        photos="imagesrc|productimageurl",
        variant_photos="variantimage(url)?",
        joins_by_title=True,
        options=r"option\d(name|value)",
        metadata_headers=_USUAL,
    ),
    "magento": ShopFormat(
        "Magento",
        signature_headers=("sku", "baseimage additionalimages", "baseimage producttype"),
        item="sku",
        photos="(base|small|thumbnail)?image|additionalimages",
        parent="configurablevariations",
        lists_children=True,
        row_type="producttype",
        translation="storeviewcode",
        category="categories",
        category_step="/",
        colour="color",
        attribute_headers="additionalattributes",
        attribute_pattern=r"(?s)(?:^|,)(?!(?:has|required)_options=)(\w+)=(.*?)(?=,\w+=|$)",
        metadata_headers=_USUAL,
    ),
    "feed": ShopFormat(
        "product feed",
        signature_headers=(
            "id gid",
            "imagelink gimagelink image0url",
            "title gtitle itemgroupid link",
        ),
        item="id gid",
        photos="g?imagelink",
        numbered_photos=r"g?(additional|lifestyle)imagelinks?\d*|image\d+url",
        parent="itemgroupid gitemgroupid",
        category="""producttype gproducttype googleproductcategory ggoogleproductcategory
            fbproductcategory""",
        between_categories="",
        colour="color",
        metadata_headers="""title brand price gender agegroup material pattern gtitle gbrand
            gprice ggender
            gagegroup gmaterial gpattern""",
    ),
    "bigcommerce": ShopFormat(
        "BigCommerce",
        signature_headers=(
            "itemtype item",
            "productimagefile1 productimageurl1 internalimageurlexport",
        ),
        item="productid id",
        photos="internalimageurlexport|variantimageurl",
        numbered_photos=r"productimage(file|url)\d+",
        row_type="itemtype item",
        child_types="sku rule variant image video",
        category="category categories",
        category_step="/",
        between_categories=";",
        attribute_headers="productname options",
        attribute_pattern=r"(?:\[\w+\]|Name=)([^=|]+)(?:=|\|Value=)([^,:|]+?)(?=[,:|]|Type=|$)",
        metadata_headers="productname name brandname price productcodesku sku",
    ),
    "prestashop": ShopFormat(
        "PrestaShop",
        signature_headers=("productid id", "imageurlsxyz"),
        item="productid id",
        photos="imageurlsxyz",
        category="categoriesxyz",
        root_category="Home",
        category_step="/",
        attribute_headers="featurenamevalueposition featurenamevaluepositioncustomized",
        attribute_pattern=r"([^:,]+):([^:,]+)[^,]*",
        metadata_headers="""name manufacturer brand tagsxyz pricetaxexcluded pricetaxincluded
            reference""",
    ),
    # Its rows' types define it, since they stay English in every language.
    "woocommerce": ShopFormat(
        "WooCommerce",
        signature_headers=(),
        item="sku artikelnummer ugs",
        photos="images|bilder|imágenes|immagini|afbeeldingen|imagens|obrazki",
        parent="parent übergeordnetesprodukt superior genitore hoofd ascendente nadrzędny",
        category="categories kategorien catégories categorías categorie categorieën categorias",
        options=r"(?!meta)\D*\d+\D*",
        options_describe=True,
        is_translated=True,
        metadata_headers=f"{_USUAL} {_WOO_KEPT}",
    ),
    # Any table with a row for each product or variant, and a link to the parent, as Akeneo's.
    "products": ShopFormat(
        "product",
        signature_headers=(),
        item="""sku identifier code productid itemid productcode variantsku variantid
            artikelnummer reference asin itemsku sellersku id""",
        photos="",
        parent="""parent parentid parentsku parentcode parentproduct parentproductid parentitem
            parentitemid parentasin parentreference variantof mastersku masterid itemgroupid""",
        metadata_headers="*",
    ),
}
