"""Magento's product import, with the behaviour Add/Update.

It adds images and categories, and never removes one. A blank `product_online` disables a product,
and a blank `name` or `price` fails the row. A `name` with no `url_key` may change the URL.
It creates categories, but no attribute's options.
"""

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property

from pipeline_alex.dataset.layouts.shop_cells import Cells, photos_in
from pipeline_alex.dataset.layouts.shop_exports import ExportRow
from pipeline_alex.exporting.import_file import ByHand
from pipeline_alex.exporting.photos import slug
from pipeline_alex.exporting.products import Product, Row
from pipeline_alex.exporting.shop_import import Draft, Edit, ShopImport

_ROLES = ("base_image", "small_image", "thumbnail_image")
_GALLERY, _ATTRIBUTES, _VARIANTS = (
    "additional_images",
    "additional_attributes",
    "configurable_variations",
)
# These describe the gallery's photos, so they go with it.
_WITH_GALLERY = ("additional_image_labels", "hide_from_product_page")
_DISABLED = "2"
_LONGEST_SKU = 64


class MagentoImport(ShopImport):
    format = "magento"
    usual_headers = ("sku", _GALLERY)
    usual_columns = {"item": "sku", "path": _GALLERY}  # noqa: RUF012
    for_photos = "Put that folder into the shop's Images File Directory, or at --photos-url."
    instructions = "Import the file under System > Import, with the behaviour Add/Update."
    to_finish_a_draft = "fill in its price before the import, and check its attribute set"
    list_separator = ","
    replaces_categories = False

    def address(self, folder: str, name: str) -> str:
        return f"{self.photos_url or folder}/{name}"

    def add_photo(self, product: Product, address: str, colour: str) -> None:
        for row in product.rows_of(colour) or [product.main]:
            row[_GALLERY] = ",".join(filter(None, [row[_GALLERY], address]))
            if "base_image" in self.products.headers and not photos_in([row["base_image"]]):
                for role in _ROLES:
                    if not photos_in([row[role]]):
                        row[role] = address

    def unseen_product(self, code: str) -> Product:
        """Adding a photo needs nothing but the SKU."""
        return Product(code, [Row({"sku": code}, ExportRow(0, code, [], {}))])

    def new_code(self, label: str) -> str:
        return label[: _LONGEST_SKU - len("-99")]

    def draft_rows(self, draft: Draft) -> list[Cells]:
        """A simple product, or a configurable one with a simple product for each colour."""
        option = self.products.colour_option()
        colours = {self._option(draft, c): photos for c, photos in draft.colours.items()}
        colours.pop("", None)
        main = self._new_row(draft.code, draft.name, list(draft.photos))
        if len(colours) < 2:
            return [main | {_ATTRIBUTES: f"{option}={min(colours)}"} if colours else main]
        rows, variants = [], []
        for number, (colour, photos) in enumerate(colours.items(), 1):
            sku = self.unused_code(f"{slug(draft.code)}-{slug(colour)[:16] or number}")
            row = self._new_row(sku, f"{draft.name}-{colour}", photos)
            row |= {_ATTRIBUTES: f"{option}={colour}", "visibility": "Not Visible Individually"}
            rows.append(row)
            variants.append(f"sku={sku},{option}={colour}")
        return [*rows, main | {"product_type": "configurable", _VARIANTS: "|".join(variants)}]

    def _option(self, draft: Draft, colour: str) -> str:
        """The colour, or "" if it cannot be written."""
        if re.search("[,|=]", colour):
            self.by_hand.append(f"{draft.code}: give it the colour {colour}.")
            return ""
        return self.spelt(self.export.colour, colour)

    def _new_row(self, sku: str, name: str, photos: list[str]) -> Cells:
        row = {"sku": sku, "attribute_set_code": self._commonest_set, "product_type": "simple"}
        row |= {"name": name, "price": "", "product_online": _DISABLED}
        # Two products of one name would get one URL, which fails the import.
        row["url_key"] = f"{slug(name)}-{slug(sku)}".strip("-")
        return row | dict.fromkeys(_ROLES, photos[0]) | {_GALLERY: ",".join(photos)}

    @cached_property
    def _commonest_set(self) -> str:
        """Of the products with a colour, since the attribute set Default may lack that."""
        rows = [row for row in self.products.rows() if row.read.colour] or self.products.rows()
        sets = Counter(filter(None, (row["attribute_set_code"] for row in rows)))
        return max(sets, key=sets.__getitem__, default="Default")

    def repeated_headers(self, changed: Collection[str]) -> set[str]:
        return {"sku", "product_type", *(_WITH_GALLERY if _GALLERY in changed else ())}

    def needed_by_drafts(self) -> list[str]:
        return ["attribute_set_code", "product_type", "name", "url_key", "price", "product_online"]

    def apply(self, product: Product, edit: Edit) -> None:
        if edit.column == "attribute_set_code":
            raise ByHand("another attribute set may lack some of its attributes")
        super().apply(product, edit)

    def set_attribute(self, product: Product, edit: Edit) -> None:
        if not self.products.has_column(edit.column):
            raise ByHand("no product has that attribute")
        olds = [row.read.cells.get(edit.column, "") for row in product.rows]
        if len(set(olds) - {""}) > 1:
            raise ByHand("its variants differ in it")
        for row, old in zip(product.rows, olds, strict=True):
            cell = row[_ATTRIBUTES]
            if old or row is product.main:
                values = self.edited(old.split("|"), edit)
                if any(re.search(r"\||,.*=", value) for value in values):
                    raise ByHand("Magento would split that value")
                if self._has_enclosed_values:
                    values = ['"' + value.replace('"', '""') + '"' for value in values]
                pairs = re.split(r",(?=\w+=)", cell) if cell else []
                others = [pair for pair in pairs if not pair.startswith(f"{edit.column}=")]
                row[_ATTRIBUTES] = ",".join([*others, f"{edit.column}={'|'.join(values)}"])

    @cached_property
    def _has_enclosed_values(self) -> bool:
        """Whether the export was made with Fields Enclosure."""
        return any(re.match(r'\w+="', row[_ATTRIBUTES]) for row in self.products.rows())

    def check_new_value(self, column: str, value: str) -> None:
        self.by_hand.append(f"Before the import, check that {column} has the option {value}.")

    def new_category(self, name: str) -> str:
        """Every path starts at a root category."""
        roots = Counter(path.partition("/")[0] for path in filter(None, self.categories))
        return f"{max(roots, key=roots.__getitem__, default='Default Category')}/{name}"
