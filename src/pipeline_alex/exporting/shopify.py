"""Shopify's product import, which overwrites the products with the same handles.

A blank cell erases a value, and a variant or an image whose row is left out may be deleted. So
each changed product is written whole. A column that is left out keeps its values, except `Status`.
"""

from collections.abc import Collection
from itertools import zip_longest

from pipeline_alex.dataset.layouts.shop_cells import METAFIELD, Cells
from pipeline_alex.dataset.layouts.shop_exports import ExportRow
from pipeline_alex.dataset.tables import header_key
from pipeline_alex.errors import PipelineError
from pipeline_alex.exporting.photos import slug
from pipeline_alex.exporting.products import Product, Row
from pipeline_alex.exporting.shop_import import Draft, ShopImport

# The stock has moved since the export, and naming one collection takes a product out of the others.
_NOT_REPEATED = ("variantinventoryqty", "inventoryquantity", "collection")


class ShopifyImport(ShopImport):
    format = "shopify"
    usual_headers = ("Handle", "Title", "Status", "Option1 Name", "Option1 Value", "Image Src")
    usual_columns = {"item": "Handle", "path": "Image Src"}  # noqa: RUF012
    for_photos = "Put those at the address that you gave."
    instructions = "Import the file with Overwrite products with matching handles ticked."
    to_finish_a_draft = "give it a price"

    def address(self, folder: str, name: str) -> str:
        if not self.photos_url:
            raise PipelineError(
                f"Shopify takes photos only by URL. Give the address at which you will put those "
                f"of {folder}, as in --photos-url https://example.com/{folder}"
            )
        return f"{self.photos_url}/{name}"

    def add_photo(self, product: Product, address: str, colour: str) -> None:
        """It takes the first row that has no image, and shows a variant that has none."""
        image, position = self.export.path, self.products.header("imageposition", "")
        if all(row[image] for row in product.rows):
            handle = {self.export.item.name: product.code}
            product.rows.append(Row(handle, ExportRow(0, product.code, [], {})))
        free = next(row for row in product.rows if not row[image])
        free[image] = address
        if position:
            taken = [int(row[position]) for row in product.rows if row[position].isdigit()]
            free[position] = str(max(taken, default=0) + 1)
        for row in product.rows_of(colour):
            if self._variant_image in self.products.headers and not row[self._variant_image]:
                row[self._variant_image] = address

    def new_code(self, label: str) -> str:
        return slug(label) or "product"

    def draft_rows(self, draft: Draft) -> list[Cells]:
        header, option = self.products.header, self.products.colour_option()
        name, value = header("option1name", "Option1 Name"), header("option1value", "Option1 Value")
        variants = [
            {value: self.spelt(self.export.colour, colour), self._variant_image: photos[0]}
            for colour, photos in draft.colours.items()
        ]
        images = [{self.export.path: address} for address in draft.photos]
        rows = [
            {self.export.item.name: draft.code} | (variant or {}) | image
            for variant, image in zip_longest(variants, images)
        ]
        rows[0] |= {header("title", "Title"): draft.name, header("status", "Status"): "draft"}
        if position := header("imageposition", ""):
            for number, row in enumerate(rows, 1):
                row[position] = str(number)
        rows[0] |= {name: option} if variants else {name: "Title", value: "Default Title"}
        if published := header("published publishedononlinestore", ""):
            rows[0][published] = "FALSE"
        return rows

    def rows_to_import(self, product: Product) -> list[Cells]:
        if not any(row.changed for row in product.rows):
            return []
        if not self.products.header("status", ""):
            product.main["Status"] = "active"  # as Shopify would make it without the column
            self.by_hand.append(
                "The export has no Status column, so the import makes the updated products active. "
                "If any is a draft or archived, export again with that column."
            )
        return [row.cells for row in product.rows]

    def repeated_headers(self, changed: Collection[str]) -> set[str]:
        return {
            header
            for header in self.products.headers
            if METAFIELD not in header and header_key(header) not in _NOT_REPEATED
        }

    def needed_by_drafts(self) -> list[str]:
        return [self.products.header(header_key(name), name) for name in ("Title", "Option1 Value")]

    def check_new_value(self, column: str, value: str) -> None:
        origin = self.export.origins.get(column)
        if origin and (METAFIELD in origin.name or origin.key == "productcategory"):
            self.by_hand.append(f"Before the import, check that {column} allows {value}.")

    @property
    def _variant_image(self) -> str:
        return self.products.header("variantimage variantimageurl", "Variant Image")
