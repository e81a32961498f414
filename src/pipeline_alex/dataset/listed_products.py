"""What a project's tables say beyond the index, which has only the rows that name a photo."""

from collections.abc import Iterator
from typing import NamedTuple

from pipeline_alex.dataset.layouts.finder import ImageFinder
from pipeline_alex.dataset.layouts.open_tables import read_sources
from pipeline_alex.dataset.layouts.shop_cells import unescaped
from pipeline_alex.dataset.layouts.shop_exports import ShopExport
from pipeline_alex.dataset.layouts.shop_photos import colourways, product_cells
from pipeline_alex.dataset.layouts.table_reader import TableReader
from pipeline_alex.dataset.other_columns import leading_columns
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.text import composed

_SKU_HEADERS = ("variantsku", "sku", "productcodesku")


class ListedProduct(NamedTuple):
    """What one row says."""

    label: str
    name: str
    codes: list[str]  # the row's own, such as a variant's SKU


def table_readers(scan: DatasetScan) -> list[TableReader]:
    """A reader for each table that gives labels. Each knows the rows of its images."""
    settings = scan.detected.settings
    if settings.layout != "table" or not settings.table:
        return []
    finder = ImageFinder(scan.listing, settings.download)
    sources = read_sources(finder, settings, scan.schema)
    readers = [
        TableReader(s, finder, settings, scan.schema) for s in sources if s.named.get("label")
    ]
    for reader in readers:
        reader.read()
    return readers


def listed_products(scan: DatasetScan) -> Iterator[ListedProduct]:
    """With or without a photo. A product comes once for each of its rows."""
    for reader in table_readers(scan):
        if not reader.export:
            yield from _of_plain_table(reader)
        elif reader.source.label_key == reader.export.item.key:
            yield from _of_export(reader.export)


def _of_export(export: ShopExport) -> Iterator[ListedProduct]:
    rows, table = list(export.rows()), export.table
    cells = product_cells(rows)
    items = colourways(cells) if export.shop.joins_by_title else {}
    names = leading_columns([column.name for column in export.kept])["name"]
    own_codes = zip(export.item.values, table.cells(*_SKU_HEADERS), strict=True)
    codes = dict(zip(table.lines, own_codes, strict=True))
    for row in rows:
        name = next(filter(None, map(cells[row.product].get, names)), "")
        label = composed(items.get(row.product, row.product))
        yield ListedProduct(label, unescaped(name), list(filter(None, codes[row.line])))


def _of_plain_table(reader: TableReader) -> Iterator[ListedProduct]:
    table, labels = reader.table, reader.columns.all("label")
    if len(labels) != 1 or reader.settings.label_names:
        return
    others = {column.name: column.values for column in reader.columns.others}
    names = next((others[name] for name in leading_columns(list(others))["name"]), table.cells())
    for label, name, sku in zip(labels[0].values, names, table.cells(*_SKU_HEADERS), strict=True):
        if label and not reader.schema.is_missing(label):
            yield ListedProduct(composed(label), name, [sku] * bool(sku))
