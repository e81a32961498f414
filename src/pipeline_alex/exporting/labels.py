"""The command `export labels`."""

import re
from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.dataset.entry import MODEL_LABELLED
from pipeline_alex.dataset.layouts.shop_exports import ShopExport
from pipeline_alex.dataset.layouts.shop_formats import SHOPS
from pipeline_alex.dataset.layouts.table_reader import TableReader
from pipeline_alex.dataset.listed_products import table_readers
from pipeline_alex.dataset.scan import images_root
from pipeline_alex.dataset.tables import Table, TableColumn
from pipeline_alex.errors import PipelineError
from pipeline_alex.exporting.changes import Changes
from pipeline_alex.exporting.import_file import ImportFile
from pipeline_alex.exporting.label_cells import LabelCells
from pipeline_alex.exporting.magento import MagentoImport
from pipeline_alex.exporting.photos import PhotoFolder
from pipeline_alex.exporting.plain import plain_file
from pipeline_alex.exporting.products import ShopProducts
from pipeline_alex.exporting.shop_file import ShopFile
from pipeline_alex.exporting.shop_import import ShopImport
from pipeline_alex.exporting.shopify import ShopifyImport
from pipeline_alex.exporting.woocommerce import WooCommerceImport
from pipeline_alex.files import csv_lines
from pipeline_alex.indexing import inventory_of
from pipeline_alex.serving.outputs import check_export, replace_export
from pipeline_alex.text import counted
from pipeline_alex.workspace import Project

IMPORTS: dict[str, type[ShopImport]] = {
    shop.format: shop for shop in (MagentoImport, ShopifyImport, WooCommerceImport)
}
_URL = re.compile(r"https?://[^\s/,?#]+(/[^\s,?#]*)?")


def export_labels(
    project: Project, out: Path, form: str | None, photos_url: str | None
) -> list[str]:
    """Writes the import file and its photos. Returns what is left for a person to do."""
    if out.suffix.lower() != ".csv":
        raise PipelineError(f"--out {out}: name a .csv file.")
    if photos_url and not _URL.fullmatch(photos_url):
        raise PipelineError(
            f"--photos-url {photos_url}: give a folder's address, with no space, comma or query, "
            "as in https://example.com/photos"
        )
    folder = PhotoFolder(out, images_root(project.images))
    check_export(project, out, folder.path)
    changes, readers = Changes(project), table_readers(project.scan)
    # With a truncated export, products that the shop has would be exported as new ones.
    inventory_of(project).check(changes.entries)
    own = project.scan.detected.settings.format
    kind = IMPORTS.get(form or own)
    if kind is None and photos_url:
        raise PipelineError("--photos-url is for a shop's format. Drop it, or give --format.")
    if kind is None:
        file = plain_file(changes, readers, folder)
    else:
        of_shop = [reader for reader in readers if reader.source.format == kind.format]
        shop = kind(_products(project, kind, of_shop), photos_url and photos_url.rstrip("/"))
        file = _shop_file(project, ShopFile(shop, changes, folder))

    rows = ([row.get(header, "") for header in file.header] for row in file.rows)
    # A shop would keep an apostrophe as part of the name.
    lines = csv_lines([file.header, *rows], guard=" " if kind else "'")
    replace_export(out, "".join(lines), folder.path, folder.files())
    _report(file, out, folder, kind)
    by_hand = [
        f"{changes.title(p.given)}: {p.entry.path} is excluded. "
        "Remove it, if buyers should not see it."
        for p in changes.excluded
    ]
    by_hand += [f"{entry.path} was left out: {entry.reason}." for entry in changes.damaged]
    return list(dict.fromkeys(file.by_hand + by_hand))


def _products(project: Project, kind: type[ShopImport], readers: list[TableReader]) -> ShopProducts:
    shop, schema = SHOPS[kind.format], project.scan.schema
    export = readers[0].export if readers else None
    if export and (not schema.is_product_id or readers[0].source.label_key == export.item.key):
        return ShopProducts(export, readers)
    if export or not schema.is_product_id:
        raise PipelineError(
            f"the project's labels are not read from the products of a {shop.title} export, so "
            "they have no place in its import file. Use --format plain."
        )
    empty = Table(Path(), [TableColumn(header, []) for header in kind.usual_headers], [])
    return ShopProducts(ShopExport(empty, shop, kind.usual_columns, schema), [])


def _shop_file(project: Project, builder: ShopFile) -> ImportFile:
    schema = project.scan.schema
    if schema.is_product_id:
        builder.add_photos()
    else:
        headers = project.scan.detected.settings.columns["label"] or []
        builder.set_cells(LabelCells(headers, schema.is_multi_label))
    return builder.finished()


def _report(
    file: ImportFile, out: Path, folder: PhotoFolder, kind: type[ShopImport] | None
) -> None:
    if not file.rows:
        log.info(f"wrote {out} with no rows: there is nothing new to import.")
        return
    parts = []
    if total := file.photos.total():
        by_model = file.photos[MODEL_LABELLED]
        sources = f"{total - by_model:,} confirmed, {by_model:,} model-labelled"
        parts.append(f"{counted(total, 'photo')} ({sources})")
    if file.new_products:
        parts.append(counted(file.new_products, "new product"))
    if file.labels:
        parts.append(counted(file.labels, "changed label"))
    shop = f" for {SHOPS[kind.format].title}" if kind else " of a plain table"
    log.info(f"wrote {counted(len(file.rows), 'row')}{shop} to {out}: {', '.join(parts)}")
    if folder.entries:
        log.info(f"wrote {counted(len(folder.entries), 'photo')} to {folder.path}")
    if kind:
        log.info(" ".join([kind.for_photos] * bool(folder.entries) + [kind.instructions]))
        log.info(
            "Its rows repeat cells of the shop's export, so that export should be a fresh one."
        )
