"""Which shop an export is from, and its columns."""

import re
from collections import defaultdict
from collections.abc import Collection

from pipeline_alex.config.schema import Format, Meaning, Named
from pipeline_alex.dataset.detect.headers import ColumnChooser, box_columns, option
from pipeline_alex.dataset.detect.label_columns import LABEL_KEY, attribute_columns, possible_labels
from pipeline_alex.dataset.layouts.columns import is_flag
from pipeline_alex.dataset.layouts.finder import looks_like_image
from pipeline_alex.dataset.layouts.label_schema import SCHEMAS, LabelKind
from pipeline_alex.dataset.layouts.open_tables import no_rows
from pipeline_alex.dataset.layouts.shop_exports import (
    CATEGORY,
    EXPORT_COLUMNS,
    ShopExport,
    columns_matching,
    row_type_column,
)
from pipeline_alex.dataset.layouts.shop_formats import SHOPS, ShopFormat
from pipeline_alex.dataset.layouts.shop_photos import photo_table
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.dataset.tables import Table, TableColumn

_CLASSES = (CATEGORY, "type", "customproducttype", "productcategory", "standardizedproducttype")
_CATEGORY = re.compile("[ck]at[eé]g[oó]r|категор|κατηγορ|カテゴリ|分类|分類|카테고리|osastot")
_WELL_FILLED = 0.9  # as a share of the fullest such column
_FEWEST_MATCHABLE = 6  # two items for each split


def shop_by_headers(keys: Collection[str]) -> Format | None:
    for name, shop in SHOPS.items():
        if shop.signature_headers and all(
            any(key in keys for key in mark.split()) for mark in shop.signature_headers
        ):
            return name
    return None


def shop_of(table: Table) -> Format | None:
    if found := shop_by_headers({column.key for column in table.columns}):
        return found
    woo = SHOPS["woocommerce"]
    row_types = row_type_column(table, woo)
    is_early = row_types in table.columns[:4] or table.named(*woo.parent.split())
    return "woocommerce" if row_types and is_early and _photo_columns(table, woo) else None


def links_to_parents(chooser: ColumnChooser, kind: LabelKind) -> bool:
    """Whether a plain table has a row for each product or variant, which may name its parent."""
    table, shop = chooser.table, SHOPS["products"]
    parent = table.named(*shop.parent.split())
    if not (parent and any(parent.values) and table.named(*shop.item.split())):
        return "parent" in chooser.named and "item" in chooser.named
    has_label = chooser.asked.get("label") or table.named("label", "item")
    return not (kind == "item" and has_label) and not box_columns(table.columns)[0]


def export_chooser(
    table: Table, form: Format, named: Named, kind: LabelKind
) -> tuple[Named, ColumnChooser]:
    """The export's own columns, and a chooser among those of its table of photos."""
    shop, own = (
        SHOPS[form],
        ColumnChooser(table, {m: n for m, n in named.items() if m in EXPORT_COLUMNS}),
    )
    found: dict[Meaning, list[TableColumn | None]] = {
        "path": [*_photo_columns(table, shop)],
        "item": [table.named(*shop.item.split())],
        "parent": [table.named(*shop.parent.split())],
        "category": [_well_filled(table, shop.category.split())],
    }
    if form == "woocommerce":
        found |= _translated(table, {meaning: each[0] for meaning, each in found.items() if each})
    for meaning, columns in found.items():
        if meaning not in named:
            own.take(meaning, [column for column in columns if column])
    rest = {meaning: names for meaning, names in named.items() if meaning not in EXPORT_COLUMNS}
    export = ShopExport(table, shop, own.named | rest, SCHEMAS[kind])
    chooser = ColumnChooser(photo_table(export), rest | {"path": export.path})
    if kind == "item":
        chooser.one("label", (export.item.key,))
        _choose_variant(chooser, export)
    else:
        chooser.one("group", (export.item.key,))
    if shop.metadata_headers != "*" and "label" not in rest:
        if kind == "class":
            _choose_class(chooser, export)
        elif kind == "tag":
            units = chooser.table.cells(export.item.key)
            tags = [c.name for c in attribute_columns(chooser, units) if c.key != "categories"]
            chooser.named["label"] = tags or None
    if shop.metadata_headers != "*" and kind == "class":
        _choose_variant(chooser, export)
    return own.named, chooser


def _photo_columns(table: Table, shop: ShopFormat) -> list[TableColumn]:
    """The main photo's first."""
    found = (
        columns_matching(table, shop.photos) or columns_matching(table, shop.numbered_photos)[:1]
    )
    if found or not shop.is_translated:
        return sorted(
            found,
            key=lambda c: (c.key != "baseimage", c.key != "image", c.key != "additionalimages"),
        )
    counts = {
        c: sum(looks_like_image(cell) and "<" not in cell for cell in c.values)
        for c in table.columns
    }
    return [max(counts, key=counts.__getitem__)] if any(counts.values()) else []


def _translated(
    table: Table, known: dict[Meaning, TableColumn | None]
) -> dict[Meaning, list[TableColumn | None]]:
    """WooCommerce's columns in any language: by their order, and by what they hold."""
    row_types = row_type_column(table, SHOPS["woocommerce"]) or table.columns[0]
    later = table.columns[table.columns.index(row_types) + 1 :]
    is_english = table.named("images") and row_types.key == "type"
    item = known["item"] or (table.named("name", "id") if is_english else next(iter(later), None))
    codes = item.distinct() if item else set()
    variations = [row for row, cell in enumerate(row_types.values) if "variation" in cell]

    def names_parents(column: TableColumn) -> bool:
        cells = [column.values[row] for row in variations]
        is_link = [cell in codes or cell.startswith("id:") for cell in cells]
        return column is not item and sum(is_link) > len(cells) / 2

    def holds_paths(column: TableColumn) -> bool:
        has_steps = any(" > " in cell for cell in column.values)
        return bool(_CATEGORY.match(column.key)) or (
            has_steps and "<" not in "".join(column.values)
        )

    return {
        "item": [item],
        "parent": [known["parent"] or next(filter(names_parents, later), None)],
        "category": [known["category"] or next(filter(holds_paths, later), None)],
    }


def _well_filled(table: Table, keys: Collection[str]) -> TableColumn | None:
    """The first of these columns that is not much emptier than another."""
    found = [column for key in keys if (column := table.named(key))]
    found = [column for column in found if len(column.distinct()) > 1] or found
    filled = {column: sum(map(bool, column.values)) for column in found}
    return next((c for c in found if filled[c] >= _WELL_FILLED * max(filled.values())), None)


def _choose_class(chooser: ColumnChooser, export: ShopExport) -> None:
    table = chooser.table
    column = _well_filled(table, _CLASSES)
    if not (column and any(column.values)):
        column = table.named("attributesetcode")  # Magento's is always filled, and only rough
    if column and any(column.values):
        chooser.take("label", [column])
        return
    text = f"{table.path} gives no product a category or a type under a known header."
    others = [c for c in possible_labels(chooser, "class", False) if c.name != export.item.name]
    # In another language, the export's own column may have gone unrecognised.
    free = ColumnChooser(export.table, export.columns.named)
    row_types = row_type_column(export.table, export.shop)
    own = [
        column
        for column in possible_labels(free, "class", False)
        if export.shop.category and column is not row_types and not table.by_header(column.name)
        if not is_flag(column) and not re.search(r"\d", column.name + min(column.distinct()))
    ]
    if not table.lines:
        raise no_rows(table.path)
    raise SettingQuestion(
        text,
        [
            *(option("category", column) for column in own),
            SettingOption("task", "match", "tell the products apart instead"),
            *(option("label", c) for c in others),
            SettingOption(
                LABEL_KEY, None, "start with no labels, and name the classes with --classes"
            ),
        ],
    )


def _choose_variant(chooser: ColumnChooser, export: ShopExport) -> None:
    """Takes the colour as the variant, if enough products have two colours.

    A match within one variant does not count, so otherwise most photos would have no match.
    """
    items, colour = chooser.table.cells(export.item.key), chooser.table.by_header(export.colour)
    colours = defaultdict(list)
    for item, cell in zip(items, colour.values if colour else (), strict=False):
        colours[item].append(cell)
    several = [set(cells) - {""} for cells in colours.values() if len(cells) > 1]
    matchable = sum(len(found) > 1 for found in several)
    enough = max(1, min(_FEWEST_MATCHABLE, len(several) / 2), len(several) / 20)
    if colour and "variant" not in chooser.asked and matchable >= enough:
        chooser.take("variant", [colour])
