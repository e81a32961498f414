"""The shop's products as its export gives them, in rows that can be edited."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pipeline_alex.dataset.layouts.cell_values import label_key
from pipeline_alex.dataset.layouts.shop_cells import COLOUR, Cells, unescaped
from pipeline_alex.dataset.layouts.shop_exports import ExportRow, ShopExport
from pipeline_alex.dataset.layouts.shop_photos import colourways, product_cells
from pipeline_alex.dataset.layouts.table_reader import TableReader
from pipeline_alex.dataset.other_columns import leading_columns
from pipeline_alex.exporting.tables import ImageKey, image_key


def value_key(text: str) -> str:
    """Equal for a label and the shop's own spelling of it, which may be HTML."""
    return label_key(unescaped(text))


def titled(code: str, name: str) -> str:
    """How a line for a person names a product."""
    return code if name in ("", code) else f"{code} ({' '.join(name.split())})"


@dataclass(eq=False)
class Row:
    cells: Cells  # by the export's headers
    read: ExportRow  # what the reader makes of them
    changed: set[str] = field(default_factory=set)  # headers

    def __getitem__(self, header: str) -> str:
        return self.cells.get(header, "")

    def __setitem__(self, header: str, cell: str) -> None:
        if self[header] != cell:
            self.cells[header] = cell
            self.changed.add(header)


@dataclass(eq=False)
class Product:
    code: str
    rows: list[Row] = field(default_factory=list)

    @property
    def main(self) -> Row:
        return next((row for row in self.rows if row.read.is_parent), self.rows[0])

    @property
    def title(self) -> str:
        cells = self.main.read.cells
        names = (unescaped(cells[header]) for header in leading_columns(list(cells))["name"])
        return titled(self.code, next(names, ""))

    def rows_of(self, colour: str) -> list[Row]:
        wanted = value_key(colour)
        return [row for row in self.rows if colour and value_key(row.read.colour) == wanted]


class ShopProducts:
    def __init__(self, export: ShopExport, readers: list[TableReader]) -> None:
        """`export` gives the headers. A large one comes in several files, with a reader each."""
        self.export = export
        self.by_code: dict[str, Product] = {}
        self.showing: dict[ImageKey, list[Product]] = defaultdict(list)
        self.addresses: dict[ImageKey, str] = {}  # as the export writes each photo
        self.headers = [column.name for column in export.table.columns]
        for reader in readers:
            self._add(reader)
        cells = product_cells([product.main.read for product in self.by_code.values()])
        items = colourways(cells) if export.shop.joins_by_title else {}
        self._by_label = defaultdict(list)
        for code, product in self.by_code.items():
            self._by_label[label_key(unescaped(items.get(code, code)))].append(product)
        self._spellings: dict[str, Cells] = defaultdict(dict)  # by column, and by `value_key`
        for row in self.rows():
            for column, cell in (*row.read.cells.items(), (export.colour, row.read.colour)):
                for value in filter(None, cell.split("|")):
                    self._spellings[unescaped(column)].setdefault(value_key(value), value)

    def _add(self, reader: TableReader) -> None:
        assert reader.export
        table = reader.export.table
        self.headers += [c.name for c in table.columns if c.name not in self.headers]
        # Shopify's rows are read twice, and the second reading has the variant's colour and photo.
        read: dict[int, ExportRow] = {}
        for export_row in reader.export.rows():
            first = read.setdefault(export_row.line, export_row)
            first.colour, first.options = export_row.colour, export_row.options
            first.photos = export_row.photos
        translations = table.cells(*self.export.shop.translation.split())
        for number, line in enumerate(table.lines):
            if line in read and not translations[number]:
                cells = {c.name: cell for c in table.columns if (cell := c.values[number])}
                product = self.by_code.setdefault(read[line].product, Product(read[line].product))
                product.rows.append(Row(cells, read[line]))
        written = reader.table.by_header(reader.export.path)
        assert written
        for row, entry in zip(reader.rows, reader.row_entries, strict=True):
            self.addresses[image_key(entry)] = written.values[row]
            if shown := self.by_code.get(read[reader.table.lines[row]].product):
                self.showing[image_key(entry)].append(shown)

    def rows(self) -> Iterator[Row]:
        return (row for product in self.by_code.values() for row in product.rows)

    def labelled(self, label: str, colour: str = "") -> Product | None:
        """Where a shop lists each colour as a product of its own, the one of this colour."""
        found = self._by_label.get(label_key(label), [])
        exact = [product for product in found if product.code == label]
        return next(iter([p for p in found if p.rows_of(colour)] + exact + found), None)

    def header(self, keys: str, otherwise: str) -> str:
        """The export's header with one of these keys, or else the usual one."""
        column = self.export.table.named(*keys.split())
        return column.name if column else otherwise

    def spelling(self, column: str, value: str) -> str | None:
        """As the shop writes it, if some product has this value."""
        return self._spellings.get(column, {}).get(value_key(value))

    def has_column(self, column: str) -> bool:
        return column in self._spellings

    def colour_option(self) -> str:
        """What the shop calls the option."""
        names = Counter(name for row in self.rows() for name in row.read.options)
        commonest_first = (name for name, _ in names.most_common() if COLOUR.search(name))
        return next(commonest_first, self.export.shop.colour)
