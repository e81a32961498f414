"""What a label is: a class, a product's id, or a set of tags.

A task names its schema by `label_kind`. The readers are given the schema, and know no task.
"""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.cell_values import is_missing, is_missing_id
from pipeline_alex.dataset.layouts.columns import CATEGORY_HEADERS, PRODUCT_HEADERS, HeaderKeys
from pipeline_alex.dataset.tables import header_key
from pipeline_alex.dataset.tags import label_of, merge_tags, tags_of, unknown_tags_of

LabelKind = Literal["item", "class", "tag"]


class LabelSchema:
    """One class for each image. The other schemas override what differs."""

    # The label identifies a product, so its photos stay in one split with no group column.
    is_product_id = False
    is_multi_label = False
    # Headers of another kind of label, which is used only where a table has nothing better.
    fallback_headers: HeaderKeys = PRODUCT_HEADERS
    # The label cell for an image whose annotation lists no object.
    no_objects_cell = ""

    @property
    def is_class(self) -> bool:
        return not (self.is_product_id or self.is_multi_label)

    def is_missing(self, cell: str) -> bool:
        return is_missing(cell)

    def case_matters(self, key: str, spellings: list[str]) -> bool:
        """Whether these spellings of one `label_key` are different labels, as `a` and `A` are."""
        return len(key) == 1 and key.isalpha()

    def name_counts(self, label_counts: Counter[str]) -> Counter[str]:
        """How common each class, id or tag is."""
        return label_counts

    def renamed(self, label: str, new_names: Mapping[str, str]) -> str:
        return new_names.get(label, label)

    def product_of(self, entry: Entry) -> str:
        """Empty if it is not known. A code that only one row has still names a product."""
        codes = (cell for name, cell in entry.columns.items() if _is_product_header(name))
        return entry.group or next(codes, "")

    def merge_rows(self, entries: list[Entry], *, per_product: bool = False) -> list[Entry]:
        """Where several rows name one image. A single label keeps them all, for the audit."""
        return entries


class ProductIdSchema(LabelSchema):
    is_product_id = True
    fallback_headers = CATEGORY_HEADERS

    def is_missing(self, cell: str) -> bool:
        return is_missing_id(cell)

    def case_matters(self, key: str, spellings: list[str]) -> bool:
        """It also does for generated codes such as `xQ3b`."""
        is_code = any(s not in (s.lower(), s.upper(), s.title(), s.capitalize()) for s in spellings)
        return is_code or super().case_matters(key, spellings)

    def product_of(self, entry: Entry) -> str:
        return entry.label


class TagSchema(LabelSchema):
    is_multi_label = True
    no_objects_cell = "[]"  # known to have no tag, whereas a blank cell is unlabelled

    def name_counts(self, label_counts: Counter[str]) -> Counter[str]:
        return Counter(tag for label in label_counts for tag in tags_of(label))

    def renamed(self, label: str, new_names: Mapping[str, str]) -> str:
        tags = (new_names.get(tag, tag) for tag in tags_of(label))
        return label_of(tags, unknown_tags_of(label))

    def merge_rows(self, entries: list[Entry], *, per_product: bool = False) -> list[Entry]:
        """One entry for each image, with the tags of all its rows."""
        rows: dict[object, list[Entry]] = {}
        for entry in entries:
            product = self.product_of(entry) if per_product and not entry.box else ""
            key = entry.file, entry.row, entry.box, entry.split, product
            rows.setdefault(key, []).append(entry)
        for first, *others in rows.values():
            if others and (label := merge_tags(first.label, *(entry.label for entry in others))):
                first.label_as(label)
        return [first for first, *_ in rows.values()]


SCHEMAS: dict[LabelKind, LabelSchema] = {
    "class": LabelSchema(),
    "item": ProductIdSchema(),
    "tag": TagSchema(),
}


@lru_cache(1024)
def _is_product_header(name: str) -> bool:
    return header_key(name) in PRODUCT_HEADERS
