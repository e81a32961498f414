"""Magento's, Shopify's and WooCommerce's product exports, as tables with a row for each photo.

The parent product is the item, and the colour is the variant.
"""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from html.entities import html5

from pipeline_alex.dataset.layouts.spellings import label_key
from pipeline_alex.dataset.tables import Column, Table, header_key

_COLOUR = re.compile(r"colou?r|farbe|couleur|colore|kleur|färg|farve|kolor|^cor$|^色$|цвет", re.I)
_SHOPIFY_PHOTO = ("imagesrc", "productimageurl")
_METAFIELD = " (product.metafields."
_MAGENTO_PHOTOS = ("baseimage", "image", "additionalimages", "smallimage", "thumbnailimage")
_SIZE = re.compile(r"size|größe|taille|talla|maat", re.IGNORECASE)
_PRICE = re.compile(r"price$", re.IGNORECASE)
_ENTITY = re.compile(r"&(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|\w+;)")
# Of an export's dozens of columns, those that describe a product.
_KEPT = frozenset(
    """name title vendor brand brands manufacturer type productcategory tags categories price
    variantprice regularprice attributesetcode""".split()  # noqa: SIM905
)

Cells = dict[str, str]


@dataclass
class Offer:
    """A row of an export: a product, or one size and colour of it."""

    line: int
    product: str
    photos: list[str]
    cells: Cells
    colour: str = ""
    is_parent: bool = False


@dataclass
class Export:
    shop: str
    table: Table
    columns: Cells = field(default_factory=dict)  # the header for path, item, class and variant


def shop_of(keys: Collection[str]) -> str:
    if {"handle", "urlhandle"} & set(keys) and set(_SHOPIFY_PHOTO) & set(keys):
        return "Shopify"
    if "sku" in keys and ("baseimage" in keys or {"additionalimages", "producttype"} <= set(keys)):
        return "Magento"
    if {"images", "type"} <= set(keys) and ("parent" in keys or {"sku", "name"} <= set(keys)):
        return "WooCommerce"
    return ""


def read_export(table: Table, wanted: Collection[str]) -> Export | None:
    """`wanted` are the headers that the settings name."""
    if not (shop := shop_of([column.key for column in table.columns])):
        return None
    keys = _KEPT | set(map(header_key, wanted))
    kept = [_as_kept(c) for c in table.columns if c.key in keys or _METAFIELD in c.name]
    read, item_keys, colour = _SHOPS[shop]
    colour = next(filter(_COLOUR.fullmatch, wanted), colour)
    offers = list(read(table, lambda row: {c.name: c.values[row] for c in kept if c.values[row]}))
    item = (table.named(*item_keys) or Column("product", [])).name
    path = (table.named(*_SHOPIFY_PHOTO, "images", *_MAGENTO_PHOTOS) or Column("photo", [])).name
    rows = _row_for_each_photo(offers, path, item, colour)
    names = list({name: None for _, cells in rows for name in cells})
    columns = [Column(name, [cells.get(name, "") for _, cells in rows]) for name in names]
    photos = Table(table.path, columns, [line for line, _ in rows])
    export = Export(shop, photos, {"path": path, "item": item})
    if kind := photos.named("category", "type", "productcategory", "attributesetcode"):
        export.columns["class"] = kind.name
    colours = {(cells[item], cells[colour]) for _, cells in rows if cells[colour]}
    # Where no product has two colours, its photos can only be matched with one another.
    if len(colours) > len({product for product, _ in colours}):
        export.columns["variant"] = colour
    return export


def _as_kept(column: Column) -> Column:
    """Whatever a shop separates a list with, a bar does so here."""
    if _METAFIELD in column.name:
        cells = [_barred(_shown(cell), ";") for cell in column.values]  # an entity ends in ; too
        return Column(column.name.partition(_METAFIELD)[0], cells)
    return (
        Column(column.name, list(map(_barred, column.values))) if column.key == "tags" else column
    )


def _shown(text: str) -> str:
    """Shops store HTML, as in `Lycra&reg;`. Only whole entities count, so `Pens&notes` stays."""
    return _ENTITY.sub(
        lambda m: html.unescape(m[0]) if m[1][0] == "#" else html5.get(m[1], m[0]), text
    )


def _barred(cell: str, separator: str = ",") -> str:
    return re.sub(rf"\s*(?<!\\){separator}\s*", "|", cell).replace("\\,", ",")


def _row_for_each_photo(
    offers: list[Offer], path: str, item: str, colour: str
) -> list[tuple[int, Cells]]:
    parents: dict[str, Cells] = defaultdict(dict)
    showing: dict[tuple[str, str], list[Offer]] = defaultdict(list)
    for offer in offers:
        if offer.is_parent:
            parents[offer.product] = offer.cells | parents[offer.product]
        for photo in offer.photos:
            showing[offer.product, photo].append(offer)
    written = sorted({offer.colour for offer in offers} - {""}, reverse=True)
    spellings = {label_key(text): text for text in map(_shown, written)}  # `red` is `Red`
    rows = []
    for (product, photo), found in showing.items():
        # Sizes share a photo.
        colours = {spellings[label_key(_shown(offer.colour))] for offer in found if offer.colour}
        cells = found[0].cells | parents[product] | _own_prices(found)
        cells = {_shown(name): _shown(cell) for name, cell in cells.items() if not _is_option(name)}
        own = {path: photo, item: product, colour: colours.pop() if len(colours) == 1 else ""}
        rows.append((found[0].line, own | cells | own))
    return rows


def _own_prices(offers: list[Offer]) -> Cells:
    """A colour may cost more than its product. Between its sizes, the first one's price stands."""
    return {
        name: cell
        for offer in reversed(offers)
        for name, cell in offer.cells.items()
        if offer.colour and _PRICE.search(name)
    }


def _is_option(name: str) -> bool:
    return bool(_COLOUR.fullmatch(name) or _SIZE.fullmatch(name))


def _colour(options: Cells) -> str:
    return next((value for name, value in options.items() if _COLOUR.search(name)), "")


def _listed(cell: str) -> list[str]:
    """A URL may hold commas, so there only one that the next URL follows is a separator."""
    separator = r"\s*[,|]\s*(?=\w+://)" if "://" in cell else r"\s*[,|]\s*"
    return [part for part in re.split(separator, cell) if part and part != "no_selection"]


def _category(cell: str, step: str) -> Cells:
    """The last step of the first of the deepest paths."""
    paths = [path.split(step) for path in re.split(r"(?<!\\),", cell)]
    return {"category": max(paths, key=len)[-1].strip().replace("\\,", ",")} if cell else {}


def _shopify(table: Table, kept: Callable[[int], Cells]) -> Iterator[Offer]:
    handles, photos = table.cells("handle", "urlhandle"), table.cells(*_SHOPIFY_PHOTO)
    own_photos = table.cells("variantimage", "variantimageurl")
    options = [(table.cells(f"option{n}name"), table.cells(f"option{n}value")) for n in (1, 2, 3)]
    first_rows: dict[str, int] = {}
    handle = ""
    for row, line in enumerate(table.lines):
        handle = handles[row] or handle
        first = first_rows.setdefault(label_key(handle), row)  # it alone names the options
        handle = handles[first]
        colour = _colour({names[first]: values[row] for names, values in options})
        # Image Src is the product's next photo, whichever variant shares its row.
        yield Offer(line, handle, _listed(photos[row]), kept(row), is_parent=row == first)
        yield Offer(line, handle, _listed(own_photos[row]), kept(row), colour)


def _attributes(cell: str) -> Cells:
    pairs = (part.partition("=") for part in re.split(r",(?=\w+=)", cell))
    return {
        name: value.replace('"', "")
        for name, _, value in pairs
        if value and name not in ("has_options", "required_options")
    }


def _magento(table: Table, kept: Callable[[int], Cells]) -> Iterator[Offer]:
    skus, variations = table.cells("sku"), table.cells("configurablevariations")
    extras, categories = table.cells("additionalattributes"), table.cells("categories")
    photos, colours = [table.cells(key) for key in _MAGENTO_PHOTOS], table.cells("color", "colour")
    views = table.cells("storeviewcode")
    children: dict[str, tuple[str, Cells]] = {}
    for sku, cell in zip(skus, variations, strict=True):
        for options in map(_attributes, cell.split("|")):
            children.setdefault(options.get("sku", ""), (sku, options))
    sku = ""
    for row, line in enumerate(table.lines):
        sku = skus[row] or sku
        product, options = children.get(sku, (sku, {})) if sku else (sku, {})
        attributes = _attributes(extras[row])
        cells = kept(row) | _category(categories[row], "/") | attributes
        colour = _colour(options) or colours[row] or _colour(attributes)
        found = [photo for column in photos for photo in _listed(column[row])]
        is_parent = product == sku and not views[row]
        yield Offer(line, product, found, cells, "" if variations[row] else colour, is_parent)


def _woocommerce(table: Table, kept: Callable[[int], Cells]) -> Iterator[Offer]:
    ids = list(map(label_key, table.cells("id")))
    skus, parents = table.cells("sku"), table.cells("parent")
    names, photos, categories = (
        table.cells("name"),
        table.cells("images"),
        table.cells("categories"),
    )
    kinds = table.cells("type")
    products = [
        sku or (f"id:{id_}" if id_ else name)
        for sku, id_, name in zip(skus, ids, names, strict=True)
    ]
    by_id = {f"id:{id_}": product for id_, product in zip(ids, products, strict=True)}
    options = [
        (column.values, table.cells(f"attribute{found[1]}values"))
        for column in table.columns
        if (found := re.fullmatch(r"attribute(\d+)name", column.key))
    ]
    for row, line in enumerate(table.lines):
        if "grouped" in kinds[row]:  # it shows other products
            continue
        attributes = {name[row]: _barred(values[row]) for name, values in options if name[row]}
        cells = kept(row) | _category(categories[row], ">") | attributes
        cells.pop("Type", None)  # simple, variable or variation
        product = by_id.get(parents[row], parents[row]) or products[row]
        colour = "" if "|" in (colour := _colour(attributes)) else colour
        yield Offer(line, product, _listed(photos[row]), cells, colour, not parents[row])


# How to read each, the header of the column that names its products, and its word for colour.
_SHOPS = {
    "Shopify": (_shopify, ("handle", "urlhandle"), "Color"),
    "Magento": (_magento, ("sku",), "color"),
    "WooCommerce": (_woocommerce, ("sku",), "Color"),
}
