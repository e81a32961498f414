"""A shop's export, as a table with a row for each photo.

The parent product is the item, and the colour is the variant.
"""

import re
from collections import defaultdict

from pipeline_alex.dataset.layouts.cell_values import label_key
from pipeline_alex.dataset.layouts.shop_cells import COLOUR, Cells, unescaped
from pipeline_alex.dataset.layouts.shop_exports import CATEGORY, ExportRow, ShopExport
from pipeline_alex.dataset.tables import Table, TableColumn, header_key

_SIZE = re.compile(r"size|größe|taille|talla|taglia|maat|tamanho|rozmiar", re.IGNORECASE)
_PRICE = re.compile(r"(price|preis|prijs)$|^(tarif|precio|prezzo|preço|cena)", re.IGNORECASE)


def photo_table(export: ShopExport) -> Table:
    export_rows = list(export.rows())
    rows = _row_for_each_photo(export, export_rows)
    always = [
        export.path,
        export.item.name,
        export.colour,
        *(column.name for column in export.kept),
    ]
    names = [name for _, cells in rows for name in cells] + always
    if export.columns.one("category"):
        names.append(CATEGORY)
    columns = [
        TableColumn(n, [cells.get(n, "") for _, cells in rows]) for n in dict.fromkeys(names)
    ]
    return Table(export.table.path, columns, [line for line, _ in rows])


def _row_for_each_photo(
    export: ShopExport, export_rows: list[ExportRow]
) -> list[tuple[int, Cells]]:
    written = sorted({export_row.colour for export_row in export_rows} - {""}, reverse=True)
    spellings = {label_key(text): text for text in map(unescaped, written)}  # `red` is `Red`
    parents = product_cells(export_rows)
    colours_of = defaultdict(set)
    by_photo: dict[tuple[str, str], list[ExportRow]] = defaultdict(list)
    for export_row in export_rows:
        if export_row.colour:
            export_row.colour = spellings[label_key(unescaped(export_row.colour))]
            colours_of[export_row.product].add(export_row.colour)
        for photo in export_row.photos:
            by_photo[export_row.product, photo].append(export_row)
    items = colourways(parents) if export.shop.joins_by_title else {}
    rows = []
    for (product, photo), photo_rows in by_photo.items():
        # Sizes share a photo, and a product's only colour is that of all its photos.
        colours = {
            export_row.colour for export_row in photo_rows if export_row.colour
        } or colours_of[product]
        colour = min(colours) if len(colours) == 1 else ""
        cells = photo_rows[0].cells | parents[product] | _own_prices(photo_rows)
        cells = {unescaped(n): unescaped(cell) for n, cell in cells.items() if not _is_option(n)}
        own = {export.path: photo, export.item.name: items.get(product, product)}
        own[export.colour] = colour
        rows.append((photo_rows[0].line, own | cells | own))  # `own` comes first, and also wins
    return rows


def product_cells(export_rows: list[ExportRow]) -> dict[str, Cells]:
    """What each product's own rows say of it. Its variants' rows do not count."""
    products: dict[str, Cells] = defaultdict(dict)
    for export_row in export_rows:
        if export_row.is_parent:
            products[export_row.product] = export_row.cells | products[export_row.product]
    return products


def colourways(products: dict[str, Cells]) -> Cells:
    """Products of one title, vendor and type are one, under the first of their names."""
    alike = defaultdict(list)
    for product, cells in products.items():
        facts = {header_key(name): label_key(cell) for name, cell in cells.items()}
        if title := facts.get("title"):
            alike[title, facts.get("vendor")].append((facts.get("type", ""), product))
    items = {}
    for namesakes in alike.values():
        has_one_type = len({type_ for type_, _ in namesakes if type_}) < 2
        firsts: Cells = {}
        for type_, product in sorted(namesakes, key=lambda pair: pair[1]):
            items[product] = firsts.setdefault("" if has_one_type else type_, product)
    return items


def _own_prices(export_rows: list[ExportRow]) -> Cells:
    """A colour may cost more than its product. Between its sizes, the first one's price stands."""
    return {
        name: cell
        for export_row in reversed(export_rows)
        for name, cell in export_row.cells.items()
        if export_row.colour and _PRICE.search(name)
    }


def _is_option(name: str) -> bool:
    return bool(COLOUR.fullmatch(name) or _SIZE.fullmatch(name))
