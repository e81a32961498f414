"""Setting aside what is no product photo: thumbnails, and pictures that many products share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path
from statistics import median_low

from pipeline_alex.dataset.entry import UNLABELLED, USED, Entry
from pipeline_alex.dataset.layouts.finder import ImageFinder
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.text import counted

_SHOWN = (USED, UNLABELLED)
# Two products with one photo are a labelling error or a real ambiguity, which the audit lists.
_MANY_PRODUCTS = 3
# As WordPress, PrestaShop, Shopify, OpenCart and BigCommerce name their copies.
_ONLY_COPIES = r"[a-z]+_default|default_(xs|sm|md|lg|xl)|thumb(nail)?|crop_center"
_SIZE = re.compile(
    rf"([-_.]({_ONLY_COPIES}|\d{{2,4}}x\d{{0,4}}[wh]?|x\d{{2,4}}|\d+\.\d+|scaled|tiny|small|medium|large"
    r"|pico|icon|compact|grande|master|progressive|std|zoom|product_main)([@_]?[23]x)?)+$|@[23]x$",
    re.IGNORECASE,
)
_FOLDER = re.compile(
    r"(^|/)_?(cache|thumbs?|thumbnails?|resized?|small|medium|\d{2,4}x\d{2,4})/", re.IGNORECASE
)
_SIZE_TAG = re.compile(r"\|[^|=]*size[^|=]*=[^|]*", re.IGNORECASE)
_CACHE = re.compile(r"(^|/)cache/[^/]+/")
_COMPARED_SIZE = (16, 16)
_MOST_DIFFERENCE = 32  # in any pixel, out of 255


def set_cache_aside(parsed: ParsedLayout, finder: ImageFinder) -> None:
    """The folders of a shop's cache of resized photos are no labels."""
    if cached := [entry for entry in parsed.entries if _CACHE.search(entry.file)]:
        originals = {_bare_name(name): name for name in finder.images if not _CACHE.search(name)}
        for entry in cached:
            if original := originals.get(_SIZE.sub("", _bare_name(entry.file))):
                entry.set_aside("ignored", f"a thumbnail of {original}")
                entry.label = ""


def set_thumbnails_aside(parsed: ParsedLayout, finder: ImageFinder) -> None:
    """Those that nothing labels, and that are named after another image and show the same."""
    entries = {entry.file: entry for entry in parsed.entries}
    unlabelled = [n for n in finder.images if n not in entries or entries[n].status == UNLABELLED]
    if not unlabelled:
        return
    originals, by_name = {}, {}
    for name in sorted(finder.images, key=lambda name: name in entries and entries[name].used):
        originals[_stem(name).removesuffix("-scaled")] = originals[_stem(name)] = name
        if not _FOLDER.search(name) or (name in entries and entries[name].used):
            by_name[_bare_name(name)] = name
    for name in unlabelled:
        stem = _stem(name)
        plain = _SIZE.sub("", stem)
        original = originals.get(plain)
        if original in (None, name) and _FOLDER.search(name):
            original = by_name.get(plain.rpartition("/")[2])
        elif original and plain == stem and not (original in entries and entries[original].used):
            continue  # a.jpg and a.png, and neither has a label
        if original and original != name and _is_copy(finder.root, name, original):
            if name not in entries:
                parsed.entries.append(entries.setdefault(name, Entry(name)))
            entries[name].set_aside("ignored", f"a thumbnail of {original}")


def _is_copy(root: Path, name: str, original: str) -> bool:
    """`rug-large.jpg` and `rug-120x180.jpg` may be other rugs. Cropped copies go by their names."""
    from pipeline_alex.images.decode import Framing, load_pixels, upright_size
    from pipeline_alex.images.opening import BadImage

    added = "/".join(part for part in name.split("/") if part not in original.split("/"))
    added = added.replace(_bare_name(original), "", 1)
    if re.search(f"{_ONLY_COPIES}|cache/", added, re.IGNORECASE):
        return True
    size, full_size = upright_size(root / name), upright_size(root / original)
    if re.search(r"\dx|x\d", added) and size and full_size and prod(size) < prod(full_size):
        return True
    try:
        ours, theirs = (
            load_pixels(root / n, Framing(_COMPARED_SIZE, "stretch")) for n in (name, original)
        )
    except (BadImage, OSError):
        return True  # only the name is left to go by
    return bool(abs(ours.astype(int) - theirs).max() <= _MOST_DIFFERENCE)


def _bare_name(name: str) -> str:
    return _stem(name).rpartition("/")[2]


def _stem(name: str) -> str:
    """`a` of `a.jpg`, and of `a.jpg.webp`."""
    return re.sub(r"(\.[A-Za-z]{3,4}){1,2}$", "", name)


def _product_photos(parsed: ParsedLayout, schema: LabelSchema) -> Iterator[tuple[str, Entry]]:
    """Each whole photo that is known to be of a product, with that product."""
    for entry in parsed.entries:
        product = schema.product_of(entry)
        if product and entry.row is None and entry.box is None and entry.status in _SHOWN:
            yield product, entry


def has_products(parsed: ParsedLayout, schema: LabelSchema) -> bool:
    return any(_product_photos(parsed, schema))


def set_shared_aside(parsed: ParsedLayout, schema: LabelSchema, digests: Mapping[str, str]) -> None:
    """A size chart or a "coming soon" that many products have, as one file or as copies of it."""
    rows = Counter(digests.get(e.file, e.file) for _, e in _product_photos(parsed, schema))
    products, labels, photos = defaultdict(set), defaultdict(set), []
    for product, entry in _product_photos(parsed, schema):
        if rows[picture := digests.get(entry.file, entry.file)] > 1:
            products[picture].add(product)
            labels[picture].add(_SIZE_TAG.sub("", f"|{entry.label}"))
            photos.append((picture, entry))
    if not photos:
        return
    # Where each size is listed as a product, sharing a photo is usual.
    many = _MANY_PRODUCTS * median_low(len(products.get(picture, ())) or 1 for picture in rows)
    first_rows: dict[str, Entry] = {}
    repeats = set()
    for picture, entry in photos:
        may_be_sizes = not schema.is_product_id and not entry.group and len(labels[picture]) == 1
        if (count := len(products[picture])) >= many and not may_be_sizes:
            entry.set_aside("ignored", f"{count:,} products share this picture")
            entry.label = entry.group = entry.variant = ""
            if first_rows.setdefault(entry.path, entry) is not entry:
                repeats.add(id(entry))
    if first_rows:
        parsed.entries = [entry for entry in parsed.entries if id(entry) not in repeats]
        parsed.notes.append(
            f"Set aside {counted(len(first_rows), 'picture')} that many products share, such as "
            f"{min(first_rows)}."
        )
