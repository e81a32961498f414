"""The products that a photo can be filed under: the shop's, and those started since."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path

from pipeline_alex.dataset.corrections import NAME, Correction
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.cell_values import label_key, without_leading_zeros
from pipeline_alex.dataset.listed_products import ListedProduct
from pipeline_alex.dataset.other_columns import column_for
from pipeline_alex.errors import PipelineError
from pipeline_alex.review.answering import NewProduct, Shown, Suggestion
from pipeline_alex.review.typed import best_matches, checked_name, search_key, searchable

_MOST_COLOURS = 500


class Products:
    def __init__(self, root: Path, entries: list[Entry], listed: Iterable[ListedProduct]) -> None:
        name, colour = column_for("name", entries), column_for("colour", entries)
        self._root, self._examples = root, {entry.label: entry for entry in reversed(entries)}
        self._names = {e.label: e.columns[name] for e in entries if name in e.columns}
        self._without_photo: dict[str, str] = {}  # their names
        self._by_code: dict[str, str] = {}  # the label for each SKU of a variant
        spellings = {label_key(label): label for label in self._examples}
        for product in listed:
            label = spellings.setdefault(label_key(product.label), product.label)
            if label not in self._examples and not self._without_photo.get(label):
                self._without_photo[label] = product.name
            self._by_code.update(dict.fromkeys(map(_code_key, product.codes), label))
        self._names |= self._without_photo
        self._searched = searchable([*self._examples, *self._without_photo], self._names)
        colours = Counter(entry.columns.get(colour) or entry.variant for entry in entries)
        self.colours = sorted(name for name, _ in colours.most_common(_MOST_COLOURS) if name)
        self.started: list[str] = []
        self._filed: Mapping[str, Shown] = {}
        self._given_names: Mapping[str, str] = {}

    def with_started(self, photos: Mapping[str, Shown], names: Mapping[str, str]) -> "Products":
        """Both are by label: a photo that review has filed, and a name that it has given."""
        more = copy(self)
        more.started = [label for label in photos if label not in self._searched]
        more._filed, more._given_names = photos, names
        return more

    def __contains__(self, label: str) -> bool:
        return label in self._searched or label in self._filed

    def suggestion(self, label: str, photo: Shown | None = None) -> Suggestion:
        example = self._examples.get(label)
        photo = photo or (Shown(self._root, example) if example else self._filed.get(label))
        return Suggestion(label, self._names.get(label) or self._given_names.get(label, ""), photo)

    def find(self, text: str, count: int) -> list[Suggestion]:
        by_code = self._by_code.get(_code_key(text))
        labels = dict.fromkeys(filter(None, [by_code, *best_matches(text, self._all(), count)]))
        return list(map(self.suggestion, labels))[:count]

    def naming(self, label: str) -> list[Correction]:
        """The row that names a product at its first photo, since the index has no row of it."""
        name = self._without_photo.get(label)
        return [Correction(NAME, label, name)] if name and label not in self._given_names else []

    def start(self, product: NewProduct, spare: Iterable[str]) -> tuple[str, list[Correction]]:
        """Its label, which is its SKU or else a spare placeholder, and the row that names it.

        No product is started twice: a name that review has given before means that product.
        """
        name, sku = checked_name(product.name), product.sku.strip() and checked_name(product.sku)
        wanted = search_key(sku or name)
        for label, (code, title) in self._all().items():
            if without_leading_zeros(wanted) == without_leading_zeros(code) or (
                not sku and wanted == title
            ):
                if label_key(self._given_names.get(label, "")) == label_key(name):
                    return label, []
                raise PipelineError(
                    f"there is already a product {self._title(label)}. Choose it, or give the new "
                    "one a SKU of its own."
                )
        if parent := self._by_code.get(_code_key(sku)):
            raise PipelineError(
                f"{sku} is the SKU of a variant of {self._title(parent)}. Choose that product, or "
                "give the new one a SKU of its own."
            )
        label = sku or next(label for label in spare if label not in self)
        return label, [Correction(NAME, label, name)]

    def _title(self, label: str) -> str:
        name = self.suggestion(label).name
        return f"{label}, called {name}" if name else label

    def _all(self) -> dict[str, tuple[str, str]]:
        return searchable(self.started, self._given_names) | self._searched


def _code_key(code: str) -> str:
    return without_leading_zeros(label_key(code))
