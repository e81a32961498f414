"""WooCommerce's product importer, which either creates products or updates them in one run.

Every column that the file has replaces the product's value: `Images` all of its photos, and the
numbered columns all of its attributes. A blank `Published` makes it a draft.
"""

import re
from collections.abc import Collection
from functools import cached_property
from itertools import count

from pipeline_alex.dataset.layouts.shop_cells import Cells, split_cell, unescaped
from pipeline_alex.dataset.layouts.shop_exports import row_type_column
from pipeline_alex.dataset.other_columns import leading_columns
from pipeline_alex.exporting.import_file import ByHand
from pipeline_alex.exporting.photos import slug
from pipeline_alex.exporting.products import Product, Row
from pipeline_alex.exporting.shop_import import Draft, Edit, ShopImport

_PUBLISHED = "published veröffentlicht publié publicado pubblicato gepubliceerd opublikowano"
_DRAFT = "-1"


class WooCommerceImport(ShopImport):
    format = "woocommerce"
    usual_headers = ("Type", "SKU", "Name", "Published", "Images", "Parent")
    usual_columns = {"item": "SKU", "path": "Images", "parent": "Parent"}  # noqa: RUF012
    for_photos = "Upload those to the Media Library, or put them at --photos-url."
    instructions = (
        "Import the file with Update existing products ticked, and again without it for any new "
        "products."
    )
    to_finish_a_draft = "give it a price"
    escapes_commas = True

    def address(self, folder: str, name: str) -> str:
        """A bare name is looked up in the Media Library."""
        return f"{self.photos_url}/{name}" if self.photos_url else name

    def add_photo(self, product: Product, address: str, colour: str) -> None:
        """To the gallery. A variation has one photo, so it gets this one only if it has none."""
        images, main = self.export.path, product.main
        for row in product.rows_of(colour):
            if row is not main and not row[images]:
                row[images] = address
        main[images] = ", ".join(filter(None, [main[images], address]))

    def check_can_update(self, product: Product) -> None:
        if not product.main.read.is_parent:
            raise ByHand("the export lacks the row of the variable product")
        if not (product.main[self._id] or product.main[self._sku]):
            raise ByHand("the export gives it no ID or SKU")

    def draft_rows(self, draft: Draft) -> list[Cells]:
        """A simple product, or a variable one with a variation for each colour."""
        colours = {self.spelt(self.export.colour, c): own for c, own in draft.colours.items()}
        main = {self._type: "simple", self._sku: draft.code, self._name: draft.name}
        main |= {self._published: _DRAFT, self.export.path: ", ".join(draft.photos)}
        option = self.products.colour_option()
        if colours:
            main |= self._attribute(0, option, list(colours))
        if len(colours) < 2:
            return [main]
        rows = [main | {self._type: "variable"}]
        for number, (colour, photos) in enumerate(colours.items(), 1):
            sku = self.unused_code(f"{draft.code}-{slug(colour) or number}")
            own = {self._type: "variation", self._sku: sku, self._parent: draft.code}
            own |= {self._name: f"{draft.name} - {colour}", self.export.path: photos[0]}
            rows.append(main | own | self._attribute(0, option, [colour]))
        return rows

    def set_attribute(self, product: Product, edit: Edit) -> None:
        if not self.products.has_column(edit.column):
            raise ByHand("no product has that attribute")
        row = product.main
        if (place := self._place_of(row, edit.column)) is not None:
            value = self._places[place][1]
            row[value] = self.joined(self.edited(split_cell(row[value], ","), edit))
            return
        place = next(n for n in count() if not row[self._headers_at(n)[0]])
        for header, cell in self._attribute(place, edit.column, self.edited([], edit)).items():
            row[header] = cell

    def _attribute(self, place: int, name: str, values: list[str]) -> Cells:
        """It is visible and global if it is so for another product."""
        headers = self._headers_at(place)
        cells = {headers[0]: name, headers[1]: self.joined(values)}
        for product in self.products.by_code.values():
            if (found := self._place_of(product.main, name)) is not None:
                example = [product.main[header] for header in self._places[found]]
                flags = zip(headers[2:4], example[2:4], strict=False)
                return cells | dict(flags) | {headers[0]: example[0]}
        return cells

    def _place_of(self, row: Row, name: str) -> int | None:
        names = [unescaped(row[headers[0]]) for headers in self._places]
        return names.index(name) if name in names else None

    def _headers_at(self, place: int) -> list[str]:
        """Past the export's last attribute, they are those of its first with a new number."""
        if place < len(self._places):
            return self._places[place]
        first = self._places[0] if self._places else ["Attribute 1 name", "Attribute 1 value(s)"]
        return [re.sub(r"\d+", str(place + 1), header) for header in first]

    @cached_property
    def _places(self) -> list[list[str]]:
        """Each numbered attribute's headers: name, values, and any visible, global and default."""
        return [
            [*dict.fromkeys(column.name for column in (name, value, *columns))]
            for name, value, columns in self.export.option_columns()
        ]

    def repeated_headers(self, changed: Collection[str]) -> set[str]:
        """Only the attributes' headers have numbers in them, among those that can change."""
        headers = {self._id, self._type, self._sku, self._name, self._parent}
        if any(re.search(r"\d", header) for header in changed):
            headers.update(*self._places)
        return headers

    def needed_by_drafts(self) -> list[str]:
        return [self._type, self._sku, self._name, self._published]

    @cached_property
    def _published(self) -> str:
        return self.products.header(_PUBLISHED, "Published")

    @cached_property
    def _id(self) -> str:
        return column.name if (column := self.export.id_column()) else "ID"

    @cached_property
    def _type(self) -> str:
        column = row_type_column(self.export.table, self.export.shop)
        return column.name if column else "Type"

    @cached_property
    def _sku(self) -> str:
        return "SKU" if self.export.item.key in ("id", "name") else self.export.item.name

    @cached_property
    def _name(self) -> str:
        return next(iter(leading_columns(self.products.headers)["name"]), "Name")

    @cached_property
    def _parent(self) -> str:
        return column.name if (column := self.export.columns.one("parent")) else "Parent"
