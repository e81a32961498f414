"""The products that a photo can be filed under: the catalogue's, and those started since."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path

from pipeline_alex.dataset.corrections import NAME, Correction
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.cell_values import label_key, without_leading_zeros
from pipeline_alex.dataset.other_columns import column_for
from pipeline_alex.errors import PipelineError
from pipeline_alex.review.answering import NewProduct, Shown, Suggestion
from pipeline_alex.review.typed import best_matches, checked_name, searchable

_MOST_COLOURS = 500


class Products:
    def __init__(self, root: Path, entries: list[Entry]) -> None:
        name, colour = column_for("name", entries), column_for("colour", entries)
        self._root, self._examples = root, {entry.label: entry for entry in reversed(entries)}
        self._names = {e.label: e.columns[name] for e in entries if name in e.columns}
        self._searched = searchable(self._examples, self._names)
        colours = Counter(entry.columns.get(colour) or entry.variant for entry in entries)
        self.colours = sorted(name for name, _ in colours.most_common(_MOST_COLOURS) if name)
        self.started: dict[str, Shown] = {}
        self._given_names: Mapping[str, str] = {}

    def with_started(self, photos: Mapping[str, Shown], names: Mapping[str, str]) -> "Products":
        """Both are by label: a photo that review has filed, and a name that it has given."""
        more = copy(self)
        more.started = {label: one for label, one in photos.items() if label not in self._examples}
        more._given_names = names
        return more

    def __contains__(self, label: str) -> bool:
        return label in self._examples or label in self.started

    def suggestion(self, label: str, photo: Shown | None = None) -> Suggestion:
        photo = photo or self.started.get(label) or Shown(self._root, self._examples[label])
        return Suggestion(label, self._names.get(label) or self._given_names.get(label, ""), photo)

    def find(self, text: str, count: int) -> list[Suggestion]:
        return list(map(self.suggestion, best_matches(text, self._all(), count)))

    def start(self, product: NewProduct, spare: Iterable[str]) -> tuple[str, list[Correction]]:
        """Its label, which is its SKU or else a spare placeholder, and the row that names it.

        No product is started twice: a name that review has given before means that product.
        """
        name, sku = checked_name(product.name), product.sku.strip() and checked_name(product.sku)
        wanted = label_key(sku or name)
        for label, (code, title) in self._all().items():
            if without_leading_zeros(wanted) == without_leading_zeros(code) or (
                not sku and wanted == title
            ):
                if title == label_key(name) and label in self._given_names:
                    return label, []
                called = self.suggestion(label).name
                raise PipelineError(
                    f"there is already a product {label}{called and f', called {called}'}. Choose "
                    "it, or give the new one a SKU of its own."
                )
        label = sku or next(label for label in spare if label not in self)
        return label, [Correction(NAME, label, name)]

    def _all(self) -> dict[str, tuple[str, str]]:
        return searchable(self.started, self._given_names) | self._searched
