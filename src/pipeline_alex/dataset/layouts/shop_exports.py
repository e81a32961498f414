"""The rows of a shop's export: which product each belongs to, with its colour and its photos."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from pipeline_alex.config.schema import Meaning, Named, listed
from pipeline_alex.dataset.layouts.cell_values import is_missing_id, label_key
from pipeline_alex.dataset.layouts.columns import ColumnMap
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.shop_cells import (
    COLOUR,
    METAFIELD,
    Cells,
    as_metadata,
    attributes_in,
    deepest_path,
    photos_in,
    pipe_separated,
)
from pipeline_alex.dataset.layouts.shop_formats import WOO_ROW_TYPES, ShopFormat
from pipeline_alex.dataset.tables import Table, TableColumn, header_key
from pipeline_alex.errors import PipelineError

CATEGORY = "category"
EXPORT_COLUMNS: tuple[Meaning, ...] = ("path", "item", "parent", "category")
_NAME, _VALUE = re.compile("name|nom|naam"), re.compile("valu|valeur|valor|wert|waarde")


@dataclass
class ExportRow:
    """A row of an export: a product, or one size and colour of it."""

    line: int
    product: str
    photos: list[str]
    cells: Cells
    colour: str = ""
    is_parent: bool = False
    options: Collection[str] = ()  # the names of what a buyer chooses this variant by


class OptionColumns(NamedTuple):
    name: TableColumn
    value: TableColumn
    all: list[TableColumn]  # with the others of their number


def row_type_column(table: Table, shop: ShopFormat) -> TableColumn | None:
    """The type of each row."""
    if not shop.is_translated:
        return table.named(*shop.row_type.split())
    for column in table.columns:
        row_types = [re.split("[ ,-]", cell)[0] for cell in column.values if cell]
        if row_types and sum(kind in WOO_ROW_TYPES.split() for kind in row_types) > 0.8 * len(
            row_types
        ):
            return column
    return None


def columns_matching(table: Table, pattern: str) -> list[TableColumn]:
    return [column for column in table.columns if pattern and re.fullmatch(pattern, column.key)]


class ShopExport:
    """A table with a row for each product or variant. `photo_table` makes one for each photo."""

    def __init__(self, table: Table, shop: ShopFormat, named: Named, schema: LabelSchema) -> None:
        self.table, self.shop, self.schema = table, shop, schema
        self.columns = columns = ColumnMap(table, named)
        self.photos = [
            *dict.fromkeys(columns.all("path") + columns_matching(table, shop.numbered_photos))
        ]
        if not self.photos or not (item := columns.one("item")):
            raise PipelineError(
                f"{table.path} is read as a {shop.title} export, which needs the headers of its "
                "photos and its products. Name them in index.columns.path and index.columns.item."
            )
        self.item, self.path = item, self.photos[0].name
        wanted = [n for m, names in named.items() if m not in EXPORT_COLUMNS for n in listed(names)]
        keys = {*shop.metadata_headers.split(), *map(header_key, wanted)}
        row_types = row_type_column(table, shop)
        self.row_types = [cell.lower() for cell in row_types.values] if row_types else table.cells()
        self.kept = []  # the metadata columns
        self.origins: dict[str, TableColumn] = {}  # of those, by their names
        for column in table.columns:
            is_wanted = column.key in keys or "*" in keys or METAFIELD in column.name
            is_row_type = column is row_types and column.name not in wanted
            if is_wanted and not is_row_type and column not in self.photos:
                self.kept.append(as_metadata(column))
                self.origins[self.kept[-1].name] = column
        self.colours = [c for c in self.kept + table.columns if self._is_colour(c)][:1]
        own = self.colours[0].name if self.colours and "*" in keys else shop.colour
        self.colour = next(filter(COLOUR.fullmatch, wanted), own)

    def _is_colour(self, column: TableColumn) -> bool:
        name = re.sub(r"(?i)^(g:|main[ _]?)|[ _]?name$", "", column.name)
        return bool(COLOUR.fullmatch(name))

    def rows(self) -> Iterator[ExportRow]:
        table, shop = self.table, self.shop
        codes = self._codes()
        parents, choices = self._parents(codes)
        categories, options = self._categories(), self.option_columns()
        attribute_columns = [
            column for column in table.columns if column.key in shop.attribute_headers.split()
        ]
        own_photos = columns_matching(table, shop.variant_photos)
        translations = table.cells(*shop.translation.split())
        first_rows: dict[str, int] = {}
        with_children = set(parents.values()) if shop.lists_children else set()
        for row, line in enumerate(table.lines):
            if "grouped" in self.row_types[row]:  # it shows other products
                continue
            first = first_rows.setdefault(codes[row], row)  # in Shopify, it alone names the options
            chosen = {
                names.values[row] or names.values[first]: cells.values[row]
                for names, cells, _ in options
                if cells.values[row]
            }
            if shop.options_describe:
                chosen = {name: pipe_separated(cell) for name, cell in chosen.items()}
            attributes = attributes_in(shop, (column.values[row] for column in attribute_columns))
            cells = {c.name: c.values[row] for c in self.kept if c.values[row]}
            if categories[row]:
                cells[CATEGORY] = categories[row]
            cells |= attributes
            if shop.options_describe:
                cells |= chosen
            own_colour = next((column.values[row] for column in self.colours), "")
            choice = choices.get(codes[row], {}) | chosen
            colour = _colour(choice) or own_colour or _colour(attributes)
            lists_variants = "|" in colour and not shop.variant_photos
            if lists_variants or codes[row] in with_children:
                colour = ""
            product = parents.get(codes[row], codes[row])
            is_child = product != codes[row] or self.row_types[row] in shop.child_types.split()
            is_parent = not (is_child or translations[row])
            photos = photos_in(column.values[row] for column in self.photos)
            if shop.variant_photos:  # Image Src is the next photo, whichever variant shares its row
                yield ExportRow(line, product, photos, cells, is_parent=is_parent)
                photos = photos_in(column.values[row] for column in own_photos)
                yield ExportRow(line, product, photos, cells, colour, options=tuple(choice))
            else:
                names = () if is_parent else tuple(choice)
                yield ExportRow(line, product, photos, cells, colour, is_parent, names)

    def _codes(self) -> list[str]:
        """Each row's own name. A row with none continues the one above."""
        ids = self._ids()
        names = self.table.cells("name") if self.shop.is_translated else self.table.cells()
        spellings: Cells = {}
        codes, code = [], ""
        for row, cell in enumerate(self.item.values):
            if self.row_types[row] not in self.shop.child_types.split():
                code = cell or (ids[row] and f"id:{ids[row]}") or names[row] or code
            codes.append(
                spellings.setdefault(label_key(code), code) if self.shop.joins_by_title else code
            )
        return codes

    def id_column(self) -> TableColumn | None:
        ids = self.table.named("id")
        if ids is None and self.shop.is_translated:
            first = self.table.columns[0]
            ids = first if first is not self.item and "".join(first.values).isdigit() else None
        return ids

    def _ids(self) -> list[str]:
        ids = self.id_column()
        has_parents = bool(self.shop.parent) and not self.shop.lists_children
        return list(map(label_key, ids.values)) if ids and has_parents else self.table.cells()

    def _parents(self, codes: list[str]) -> tuple[Cells, dict[str, Cells]]:
        """By a row's code: its product, and the options that its parent gives it."""
        parents: Cells = {}
        choices: dict[str, Cells] = {}
        if (column := self.columns.one("parent")) is None:
            return parents, choices
        ids = dict(zip(self._ids(), codes, strict=True))
        known = ids | {f"id:{id_}": code for id_, code in ids.items()} | {c: c for c in codes}
        for code, cell in zip(codes, column.values, strict=True):
            if self.shop.lists_children:
                for options in (attributes_in(self.shop, [part]) for part in cell.split("|")):
                    if (child := options.get("sku")) and child not in parents:
                        parents[child], choices[child] = code, options
            elif cell not in ("", "0") and not is_missing_id(cell):
                parents[code] = known.get(cell, cell)
        # A size's parent may be a colour, whose parent is the product.
        return {code: parents.get(parent, parent) for code, parent in parents.items()}, choices

    def option_columns(self) -> list[OptionColumns]:
        """The names and values of each option: by their headers, or else by their order."""
        by_number: dict[str, list[TableColumn]] = defaultdict(list)
        numbered = columns_matching(self.table, self.shop.options)
        for _, run in groupby(numbered, _number):
            columns = list(run)
            if not any("://" in cell for column in columns for cell in column.distinct()):
                by_number[_number(columns[0])] += [c for c in columns if "download" not in c.key]
        pairs = []
        for columns in by_number.values():
            names = [column for column in columns if _NAME.search(column.key)] or columns[:1]
            values = [column for column in columns if _VALUE.search(column.key)] or columns[1:2]
            if names and values:
                pairs.append(OptionColumns(names[0], values[0], columns))
        return pairs

    def _categories(self) -> list[str]:
        """The last step of each row's deepest path. Classes that would share it stay whole."""
        if (column := self.columns.one("category")) is None:
            return self.table.cells()
        paths = {cell: deepest_path(cell, self.shop) for cell in set(column.values)}
        endings = defaultdict(set)
        for path in filter(None, paths.values()):
            endings[label_key(path[-1])].add(path)
        names = {}
        for cell, path in paths.items():
            is_ambiguous = path and len(endings[label_key(path[-1])]) > 1
            names[cell] = "/".join(path if is_ambiguous and self.schema.is_class else path[-1:])
        return [names[cell] for cell in column.values]


def _number(column: TableColumn) -> str:
    return re.sub(r"\D", "", column.key)


def _colour(options: Cells) -> str:
    return next((value for name, value in options.items() if COLOUR.search(name)), "")
