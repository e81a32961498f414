"""Pictures that come with a shop's photos and show no product of their own."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from statistics import median_low

from pipeline_alex.dataset.entry import UNLABELLED, USED, Entry
from pipeline_alex.dataset.layouts.finder import Finder
from pipeline_alex.dataset.layouts.reading import LabelKind, Reading
from pipeline_alex.text import counted

_SHOWN = (USED, UNLABELLED)
# Two products with one photo are a slip or a real ambiguity, which the audit lists.
_MANY_PRODUCTS = 3
# As WordPress, PrestaShop, Shopify, OpenCart and BigCommerce name their copies.
_SIZE = re.compile(
    r"([-_.](\d{2,4}x\d{0,4}|x\d{2,4}|\d+\.\d+|scaled|[a-z]+_default|thumb(nail)?|tiny|small|medium"
    r"|large|compact|grande|std|zoom)(@?2x)?)+$|@2x$",
    re.IGNORECASE,
)
_FOLDER = re.compile(
    r"(^|/)_?(cache|thumbs?|thumbnails?|resized?|small|medium|\d{2,4}x\d{2,4})/", re.IGNORECASE
)


def set_thumbnails_aside(reading: Reading, finder: Finder) -> None:
    """Those that nothing labels, and that are named after another image."""
    entries = {entry.file: entry for entry in reading.entries}
    loose = [n for n in finder.images if n not in entries or entries[n].status == UNLABELLED]
    if not loose:
        return
    originals, by_name = {}, {}
    for name in sorted(finder.images, key=lambda name: name in entries and entries[name].used):
        originals[_stem(name).removesuffix("-scaled")] = originals[_stem(name)] = name
        if not _FOLDER.search(name) or (name in entries and entries[name].used):
            by_name[_stem(name).rpartition("/")[2]] = name
    for name in loose:
        stem = _stem(name)
        plain = _SIZE.sub("", stem)
        original = originals.get(plain)
        if original in (None, name) and _FOLDER.search(name):
            original = by_name.get(plain.rpartition("/")[2])
        elif original and plain == stem and not (original in entries and entries[original].used):
            continue  # a.jpg and a.png, and neither has a label
        if original not in (None, name):
            if name not in entries:
                reading.entries.append(entries.setdefault(name, Entry(name)))
            entries[name].set_aside("ignored", f"a thumbnail of {original}")


def _stem(name: str) -> str:
    """`a` of `a.jpg`, and of `a.jpg.webp`."""
    return re.sub(r"(\.[A-Za-z]{3,4}){1,2}$", "", name)


def _product_photos(reading: Reading, kind: LabelKind) -> Iterator[tuple[str, Entry]]:
    """Each whole photo that is known to be of a product, with that product."""
    for entry in reading.entries:
        product = entry.label if kind == "item" else entry.group
        if product and entry.row is None and entry.box is None and entry.status in _SHOWN:
            yield product, entry


def has_products(reading: Reading, kind: LabelKind) -> bool:
    return any(_product_photos(reading, kind))


def set_shared_aside(reading: Reading, kind: LabelKind, digests: Mapping[str, str]) -> None:
    """A size chart or a "coming soon" that many products have, as one file or as copies of it."""
    rows = Counter(digests.get(e.file, e.file) for _, e in _product_photos(reading, kind))
    products, photos = defaultdict(set), []
    for product, entry in _product_photos(reading, kind):
        if rows[picture := digests.get(entry.file, entry.file)] > 1:
            products[picture].add(product)
            photos.append((picture, entry))
    if not photos:
        return
    # Where each size is listed as a product, sharing a photo is usual.
    many = _MANY_PRODUCTS * median_low(len(products.get(picture, ())) or 1 for picture in rows)
    first_rows: dict[str, Entry] = {}
    repeats = set()
    for picture, entry in photos:
        if (count := len(products[picture])) >= many:
            entry.set_aside("ignored", f"{count:,} products share this picture")
            entry.label = entry.group = entry.variant = ""
            if first_rows.setdefault(entry.path, entry) is not entry:
                repeats.add(id(entry))
    if first_rows:
        reading.entries = [entry for entry in reading.entries if id(entry) not in repeats]
        reading.notes.append(
            f"Set aside {counted(len(first_rows), 'picture')} that many products share, such as "
            f"{min(first_rows)}."
        )
