"""A shop's export, as a table with a row for each photo.

The parent product is the item, and the colour is the variant.
"""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html.entities import html5
from itertools import groupby

from pipeline_alex.config.schema import Meaning, Named, listed
from pipeline_alex.dataset.layouts.cell_values import is_missing_id, label_key
from pipeline_alex.dataset.layouts.columns import ColumnMap
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.shop_formats import WOO_ROW_TYPES, ShopFormat
from pipeline_alex.dataset.tables import Table, TableColumn, header_key
from pipeline_alex.errors import PipelineError

CATEGORY = "category"
EXPORT_COLUMNS: tuple[Meaning, ...] = ("path", "item", "parent", "category")
COLOUR = re.compile(
    r"colou?r|farbe|couleur|colore|kleur|färg|farve|farge|kolor|barva|renk|väri|szín|^cor$|^色$"
    r"|カラー|颜色|цвет",
    re.IGNORECASE,
)
_METAFIELD = " (product.metafields."
_TAGS = ("tags", "tagsxyz", "tag", "tagi", "schlagwörter", "étiquettes", "etiquetas")
_SIZE = re.compile(r"size|größe|taille|talla|taglia|maat|tamanho|rozmiar", re.IGNORECASE)
_PRICE = re.compile(r"(price|preis|prijs)$|^(tarif|precio|prezzo|preço|cena)", re.IGNORECASE)
_NAME, _VALUE = re.compile("name|nom|naam"), re.compile("valu|valeur|valor|wert|waarde")
_ENTITY = re.compile(r"&(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|\w+;)")
_NO_CATEGORY = re.compile(
    r"uncategori[sz]ed|unkategorisiert|non classé|sin categor(ía|izar)|senza categoria"
    r"|sem categoria|geen categorie|ongecategoriseerd|bez kategorii|default category",
    re.IGNORECASE,
)

Cells = dict[str, str]


@dataclass
class ExportRow:
    """A row of an export: a product, or one size and colour of it."""

    line: int
    product: str
    photos: list[str]
    cells: Cells
    colour: str = ""
    is_parent: bool = False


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
    """Turns a row for each product or variant into a row for each photo: see `photo_table`."""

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
        for column in table.columns:
            is_wanted = column.key in keys or "*" in keys or _METAFIELD in column.name
            is_row_type = column is row_types and column.name not in wanted
            if is_wanted and not is_row_type and column not in self.photos:
                self.kept.append(_as_metadata(column))
        self.colours = [c for c in self.kept + table.columns if self._is_colour(c)][:1]
        own = self.colours[0].name if self.colours and "*" in keys else shop.colour
        self.colour = next(filter(COLOUR.fullmatch, wanted), own)

    def photo_table(self) -> Table:
        export_rows = list(self._export_rows())
        rows = self._row_for_each_photo(export_rows)
        always = [self.path, self.item.name, self.colour, *(column.name for column in self.kept)]
        names = [name for _, cells in rows for name in cells] + always
        if self.columns.one("category"):
            names.append(CATEGORY)
        columns = [
            TableColumn(n, [cells.get(n, "") for _, cells in rows]) for n in dict.fromkeys(names)
        ]
        return Table(self.table.path, columns, [line for line, _ in rows])

    def _is_colour(self, column: TableColumn) -> bool:
        name = re.sub(r"(?i)^(g:|main[ _]?)|[ _]?name$", "", column.name)
        return bool(COLOUR.fullmatch(name))

    def _export_rows(self) -> Iterator[ExportRow]:
        table, shop = self.table, self.shop
        codes = self._codes()
        parents, choices = self._parents(codes)
        categories, options = self._categories(), self._option_columns()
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
                names[row] or names[first]: cells[row] for names, cells in options if cells[row]
            }
            if shop.options_describe:
                chosen = {name: _pipe_separated(cell) for name, cell in chosen.items()}
            attributes = _attributes(shop, (column.values[row] for column in attribute_columns))
            cells = {c.name: c.values[row] for c in self.kept if c.values[row]}
            if categories[row]:
                cells[CATEGORY] = categories[row]
            cells |= attributes
            if shop.options_describe:
                cells |= chosen
            own_colour = next((column.values[row] for column in self.colours), "")
            colour = (
                _colour(choices.get(codes[row], {}) | chosen) or own_colour or _colour(attributes)
            )
            lists_variants = "|" in colour and not shop.variant_photos
            if lists_variants or codes[row] in with_children:
                colour = ""
            product = parents.get(codes[row], codes[row])
            is_child = product != codes[row] or self.row_types[row] in shop.child_types.split()
            is_parent = not (is_child or translations[row])
            photos = _photos_in(self.photos, row)
            if shop.variant_photos:  # Image Src is the next photo, whichever variant shares its row
                yield ExportRow(line, product, photos, cells, is_parent=is_parent)
                yield ExportRow(line, product, _photos_in(own_photos, row), cells, colour)
            else:
                yield ExportRow(line, product, photos, cells, colour, is_parent)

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

    def _ids(self) -> list[str]:
        ids = self.table.named("id")
        if ids is None and self.shop.is_translated:
            first = self.table.columns[0]
            ids = first if first is not self.item and "".join(first.values).isdigit() else None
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
                for options in (_attributes(self.shop, [part]) for part in cell.split("|")):
                    if (child := options.get("sku")) and child not in parents:
                        parents[child], choices[child] = code, options
            elif cell not in ("", "0") and not is_missing_id(cell):
                parents[code] = known.get(cell, cell)
        # A size's parent may be a colour, whose parent is the product.
        return {code: parents.get(parent, parent) for code, parent in parents.items()}, choices

    def _option_columns(self) -> list[tuple[list[str], list[str]]]:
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
                pairs.append((names[0].values, values[0].values))
        return pairs

    def _categories(self) -> list[str]:
        """The last step of each row's deepest path. Classes that would share it stay whole."""
        if (column := self.columns.one("category")) is None:
            return self.table.cells()
        paths = {cell: _deepest_path(cell, self.shop) for cell in set(column.values)}
        endings = defaultdict(set)
        for path in filter(None, paths.values()):
            endings[label_key(path[-1])].add(path)
        names = {}
        for cell, path in paths.items():
            is_ambiguous = path and len(endings[label_key(path[-1])]) > 1
            names[cell] = "/".join(path if is_ambiguous and self.schema.is_class else path[-1:])
        return [names[cell] for cell in column.values]

    def _row_for_each_photo(self, export_rows: list[ExportRow]) -> list[tuple[int, Cells]]:
        written = sorted({export_row.colour for export_row in export_rows} - {""}, reverse=True)
        spellings = {label_key(text): text for text in map(_unescaped, written)}  # `red` is `Red`
        parents: dict[str, Cells] = defaultdict(dict)
        colours_of = defaultdict(set)
        by_photo: dict[tuple[str, str], list[ExportRow]] = defaultdict(list)
        for export_row in export_rows:
            if export_row.is_parent:
                parents[export_row.product] = export_row.cells | parents[export_row.product]
            if export_row.colour:
                export_row.colour = spellings[label_key(_unescaped(export_row.colour))]
                colours_of[export_row.product].add(export_row.colour)
            for photo in export_row.photos:
                by_photo[export_row.product, photo].append(export_row)
        items = _colourways(parents) if self.shop.joins_by_title else {}
        rows = []
        for (product, photo), photo_rows in by_photo.items():
            # Sizes share a photo, and a product's only colour is that of all its photos.
            colours = {
                export_row.colour for export_row in photo_rows if export_row.colour
            } or colours_of[product]
            colour = min(colours) if len(colours) == 1 else ""
            cells = photo_rows[0].cells | parents[product] | _own_prices(photo_rows)
            cells = {
                _unescaped(n): _unescaped(cell) for n, cell in cells.items() if not _is_option(n)
            }
            own = {self.path: photo, self.item.name: items.get(product, product)}
            own[self.colour] = colour
            rows.append((photo_rows[0].line, own | cells | own))  # `own` comes first, and also wins
        return rows


def _number(column: TableColumn) -> str:
    return re.sub(r"\D", "", column.key)


def _colourways(products: dict[str, Cells]) -> Cells:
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


def _as_metadata(column: TableColumn) -> TableColumn:
    """Whatever a shop separates a list with, a bar does so here."""
    if _METAFIELD in column.name:
        # Unescaped first, since an entity ends in ; too.
        cells = [_pipe_separated(_unescaped(cell), ";") for cell in column.values]
        is_colour = column.name.endswith(".color-pattern)")  # under a name in the shop's language
        return TableColumn("Color" if is_colour else column.name.partition(_METAFIELD)[0], cells)
    if column.key in _TAGS:
        return TableColumn(
            column.name.partition(" (")[0], list(map(_pipe_separated, column.values))
        )
    if column.key in ("type", "productcategory"):
        return TableColumn(
            column.name,
            ["" if _NO_CATEGORY.fullmatch(c) else c for c in column.values],
        )
    return column


def _unescaped(text: str) -> str:
    """Shops store HTML, as in `Lycra&reg;`. Only whole entities count, so `Pens&notes` stays."""
    return _ENTITY.sub(
        lambda m: html.unescape(m[0]) if m[1][0] == "#" else html5.get(m[1], m[0]), text
    )


def _parts(cell: str, separator: str) -> list[str]:
    """A backslash before the separator makes it part of a name."""
    parts = re.split(rf"(?<!\\){separator}", cell) if separator else [cell]
    return [
        part.strip().replace(f"\\{separator}", separator) if separator else part for part in parts
    ]


def _pipe_separated(cell: str, separator: str = ",") -> str:
    return "|".join(_parts(cell, separator))


def _deepest_path(cell: str, shop: ShopFormat) -> tuple[str, ...]:
    paths = [
        [step for step in _parts(path, shop.category_step) if step]
        for path in _parts(_unescaped(cell), shop.between_categories)
    ]
    paths = [path[1:] if path[:1] == [shop.root_category] else path for path in paths]
    filed = [path for path in paths if path and not _NO_CATEGORY.fullmatch(path[-1])]
    return tuple(
        step for step in max(filed, key=len, default=[]) if not _NO_CATEGORY.fullmatch(step)
    )


def _attributes(shop: ShopFormat, cells: Iterable[str]) -> Cells:
    attributes: Cells = {}
    for name, value in (
        pair for cell in cells for pair in re.findall(shop.attribute_pattern, cell)
    ):
        if value := value.replace('"', ""):
            attributes[name] = f"{attributes[name]}|{value}" if name in attributes else value
    return attributes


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


def _colour(options: Cells) -> str:
    return next((value for name, value in options.items() if COLOUR.search(name)), "")


def _photos_in(columns: list[TableColumn], row: int) -> list[str]:
    """A URL may hold commas, so there only one that the next URL follows is a separator."""
    photos = []
    for cell in (column.values[row] for column in columns):
        separator = r"[\s,;|]+(?=\w+://)" if "://" in cell else r"\s*[,;|]\s*"
        photos += re.split(separator, cell)
    return [photo for photo in photos if photo and photo != "no_selection"]
