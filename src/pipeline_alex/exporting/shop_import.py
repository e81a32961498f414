"""What the shops' import files have in common. A subclass holds one shop's rules."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from operator import eq
from typing import ClassVar

from pipeline_alex.config.schema import Format, Named
from pipeline_alex.dataset.layouts.shop_cells import (
    METAFIELD,
    TAG_HEADERS,
    Cells,
    deepest_path,
    split_cell,
    unescaped,
)
from pipeline_alex.dataset.layouts.shop_exports import CATEGORY
from pipeline_alex.dataset.tables import TableColumn
from pipeline_alex.exporting.import_file import ByHand
from pipeline_alex.exporting.products import Product, Row, ShopProducts, value_key


@dataclass
class Draft:
    """A product that was started in review."""

    code: str
    name: str
    photos: Cells = field(default_factory=dict)  # each one's colour or "", by its address

    @property
    def colours(self) -> dict[str, list[str]]:
        """The photos of each."""
        found = defaultdict(list)
        for address, colour in self.photos.items():
            if colour:
                found[colour].append(address)
        return found


@dataclass(frozen=True)
class Edit:
    """Of a class, or of one column of tags."""

    column: str
    removed: frozenset[str]
    added: frozenset[str]

    def __str__(self) -> str:
        removed, added = (", ".join(sorted(values)) for values in (self.removed, self.added))
        if removed and added:
            return f"change {removed} to {added}"
        return f"add {added}" if added else f"remove {removed}"


class ShopImport(ABC):
    format: ClassVar[Format]
    # For a project that reads another format: the headers, and the names of the reader's columns.
    usual_headers: ClassVar[tuple[str, ...]]
    usual_columns: ClassVar[Named]
    # What to tell the person:
    for_photos: ClassVar[str]
    instructions: ClassVar[str]
    to_finish_a_draft: ClassVar[str]
    list_separator: ClassVar[str] = ", "
    escapes_commas: ClassVar[bool] = False  # in a list, with a backslash
    replaces_categories: ClassVar[bool] = True

    def __init__(self, products: ShopProducts, photos_url: str | None) -> None:
        self.products, self.export, self.photos_url = products, products.export, photos_url
        self.by_hand: list[str] = []
        # Grouped products have no `Product`, so the codes come from the table.
        codes = [*self.export.item.values, *(row[self.export.item.name] for row in products.rows())]
        self._codes = set(map(value_key, codes))

    @abstractmethod
    def address(self, folder: str, name: str) -> str:
        """How the import file names a photo of the folder beside it."""

    @abstractmethod
    def add_photo(self, product: Product, address: str, colour: str) -> None: ...

    @abstractmethod
    def draft_rows(self, draft: Draft) -> list[Cells]: ...

    @abstractmethod
    def repeated_headers(self, changed: Collection[str]) -> set[str]:
        """The export's columns that the file needs beside the changed ones."""

    @abstractmethod
    def needed_by_drafts(self) -> list[str]:
        """The headers that a draft fills, and under which a blank would harm another product."""

    def new_code(self, label: str) -> str:
        return label

    def unused_code(self, wanted: str) -> str:
        """A new row with the code of an existing one would overwrite it."""
        codes = (wanted if number == 1 else f"{wanted}-{number}" for number in count(1))
        code = next(code for code in codes if value_key(code) not in self._codes)
        self._codes.add(value_key(code))
        return code

    def check_can_update(self, product: Product) -> None:
        return

    def unseen_product(self, code: str) -> Product:
        """One that the shop has, in a project that does not read the shop's export."""
        raise ByHand(f"only a project that reads {self.export.shop.title}'s export can update it")

    def rows_to_import(self, product: Product) -> list[Cells]:
        return [row.cells for row in product.rows if row.changed]

    def set_attribute(self, product: Product, edit: Edit) -> None:
        raise ByHand("the export has no such column")

    def check_new_value(self, column: str, value: str) -> None:
        """Called for a value that no product has yet."""
        return

    def apply(self, product: Product, edit: Edit) -> None:
        is_option = any(edit.column in map(unescaped, row.read.options) for row in product.rows)
        if is_option or (edit.column == self.export.colour and len(product.rows) > 1):
            raise ByHand("buyers choose a variant by it")
        if edit.column == CATEGORY and (column := self.export.columns.one("category")):
            self._set_category(product, column.name, edit)
        elif column := self.export.origins.get(edit.column):
            self._set_column(product.main, column, edit)
        else:
            self.set_attribute(product, edit)

    def edited(self, values: Iterable[str], edit: Edit) -> list[str]:
        """The values of a cell after the edit. Those that stay keep their spelling and order."""
        removed = set(map(value_key, edit.removed))
        kept = {value_key(value): value for value in values if value}
        kept = {key: value for key, value in kept.items() if key not in removed}
        for value in sorted(edit.added):
            kept.setdefault(value_key(value), self.spelt(edit.column, value))
        if not kept:
            raise ByHand("the file never empties a cell")
        return list(kept.values())

    def spelt(self, column: str, value: str) -> str:
        if known := self.products.spelling(column, value):
            return known
        self.check_new_value(column, value)
        return value

    def joined(self, values: Iterable[str], separator: str = "") -> str:
        separator = separator or self.list_separator
        mark = separator.strip()
        escaped = []
        for value in values:
            if mark in value and not (self.escapes_commas and mark == ","):
                raise ByHand(f"the shop would split {value!r} at {mark!r}")
            escaped.append(value.replace(mark, f"\\{mark}"))
        return separator.join(escaped)

    def _set_column(self, row: Row, column: TableColumn, edit: Edit) -> None:
        if separator := ";" if METAFIELD in column.name else "," * (column.key in TAG_HEADERS):
            values = self.edited(split_cell(row[column.name], separator), edit)
            row[column.name] = self.joined(values, f"{separator} ")
        elif len(edit.added) > 1:
            raise ByHand("the shop keeps one value there")
        else:
            [row[column.name]] = self.edited([], edit)

    def _set_category(self, product: Product, header: str, edit: Edit) -> None:
        """The new category takes the place of the one that was read as the label."""
        if len(edit.added) != 1:
            raise ByHand("the label is the product's one deepest category")
        shop, [name] = self.export.shop, edit.added
        old = deepest_path(product.main[header], shop)
        new = self._category_path(name, old)
        for row in product.rows:
            if row is product.main or row[header]:
                paths = [path for path in split_cell(row[header], shop.between_categories) if path]
                others = [p for p in paths if p != new and not (old and self._steps(p) == old)]
                if self.replaces_categories or new not in paths:
                    row[header] = self.joined([new, *others])
        if old and not self.replaces_categories:
            self.by_hand.append(f"{product.title}: take it out of the category {'/'.join(old)}.")

    def _category_path(self, name: str, old: tuple[str, ...]) -> str:
        """Of several categories with this name, the one that lies nearest to the old one."""
        fits = {
            path: sum(map(eq, steps, old))
            for path, steps in self.categories.items()
            if steps and value_key(name) in (value_key(steps[-1]), value_key("/".join(steps)))
        }
        best = [path for path, shared in fits.items() if shared == max(fits.values())]
        if len(best) > 1:
            raise ByHand(f"that may be {best[0]} or {best[1]}")
        if not best and self.export.shop.category_step in name:
            raise ByHand(f"the shop would split {name!r} at {self.export.shop.category_step!r}")
        return best[0] if best else self.new_category(name)

    def new_category(self, name: str) -> str:
        return name

    @cached_property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """Each path that some product is in, as it is written, with its steps."""
        column, shop = self.export.columns.one("category"), self.export.shop
        cells = {row[column.name] for row in self.products.rows()} if column else set()
        paths = {path for cell in cells for path in split_cell(cell, shop.between_categories)}
        return {path: self._steps(path) for path in sorted(paths)}

    def _steps(self, path: str) -> tuple[str, ...]:
        return deepest_path(path.replace(",", "\\,"), self.export.shop)
