"""What one cell of a shop's export holds: a list, a path of categories, attributes or photos."""

import html
import re
from collections.abc import Iterable
from html.entities import html5

from pipeline_alex.dataset.layouts.shop_formats import ShopFormat
from pipeline_alex.dataset.tables import TableColumn

COLOUR = re.compile(
    r"colou?r|farbe|couleur|colore|kleur|färg|farve|farge|kolor|barva|renk|väri|szín|^cor$|^色$"
    r"|カラー|颜色|цвет",
    re.IGNORECASE,
)
METAFIELD = " (product.metafields."
TAG_HEADERS = ("tags", "tagsxyz", "tag", "tagi", "schlagwörter", "étiquettes", "etiquetas")
_ENTITY = re.compile(r"&(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|\w+;)")
_NO_CATEGORY = re.compile(
    r"uncategori[sz]ed|unkategorisiert|non classé|sin categor(ía|izar)|senza categoria"
    r"|sem categoria|geen categorie|ongecategoriseerd|bez kategorii|default category",
    re.IGNORECASE,
)

Cells = dict[str, str]


def as_metadata(column: TableColumn) -> TableColumn:
    """Whatever a shop separates a list with, a bar does so here."""
    if METAFIELD in column.name:
        # Unescaped first, since an entity ends in ; too.
        cells = [pipe_separated(unescaped(cell), ";") for cell in column.values]
        is_colour = column.name.endswith(".color-pattern)")  # under a name in the shop's language
        return TableColumn("Color" if is_colour else column.name.partition(METAFIELD)[0], cells)
    if column.key in TAG_HEADERS:
        return TableColumn(column.name.partition(" (")[0], list(map(pipe_separated, column.values)))
    if column.key in ("type", "productcategory"):
        return TableColumn(
            column.name,
            ["" if _NO_CATEGORY.fullmatch(c) else c for c in column.values],
        )
    return column


def unescaped(text: str) -> str:
    """Shops store HTML, as in `Lycra&reg;`. Only whole entities count, so `Pens&notes` stays."""
    return _ENTITY.sub(
        lambda m: html.unescape(m[0]) if m[1][0] == "#" else html5.get(m[1], m[0]), text
    )


def split_cell(cell: str, separator: str) -> list[str]:
    """A backslash before the separator makes it part of a name."""
    parts = re.split(rf"(?<!\\){separator}", cell) if separator else [cell]
    return [
        part.strip().replace(f"\\{separator}", separator) if separator else part for part in parts
    ]


def pipe_separated(cell: str, separator: str = ",") -> str:
    return "|".join(split_cell(cell, separator))


def deepest_path(cell: str, shop: ShopFormat) -> tuple[str, ...]:
    paths = [
        [step for step in split_cell(path, shop.category_step) if step]
        for path in split_cell(unescaped(cell), shop.between_categories)
    ]
    paths = [path[1:] if path[:1] == [shop.root_category] else path for path in paths]
    filed = [path for path in paths if path and not _NO_CATEGORY.fullmatch(path[-1])]
    return tuple(
        step for step in max(filed, key=len, default=[]) if not _NO_CATEGORY.fullmatch(step)
    )


def attributes_in(shop: ShopFormat, cells: Iterable[str]) -> Cells:
    attributes: Cells = {}
    for name, value in (
        pair for cell in cells for pair in re.findall(shop.attribute_pattern, cell)
    ):
        if value := value.replace('"', ""):
            attributes[name] = f"{attributes[name]}|{value}" if name in attributes else value
    return attributes


def photos_in(cells: Iterable[str]) -> list[str]:
    """A URL may hold commas, so there only one that the next URL follows is a separator."""
    photos = []
    for cell in cells:
        separator = r"[\s,;|]+(?=\w+://)" if "://" in cell else r"\s*[,;|]\s*"
        photos += re.split(separator, cell)
    return [photo for photo in photos if photo and photo != "no_selection"]
