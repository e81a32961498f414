"""A catalogue at one moment: its images, their embeddings, and the answers that they give."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.console import log
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.inventory import Known
from pipeline_alex.dataset.other_columns import column_names
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import Pixels
from pipeline_alex.images.opening import BadImage
from pipeline_alex.matching.assignment import PRECISION
from pipeline_alex.matching.calibration import (
    MAX_FITTED_PHOTOS,
    MatchCalibration,
    calibrate_matching,
)
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.packing.originals import FileChanged, arrays_kept_open, entry_pixels
from pipeline_alex.serving.cached import cached_embeddings
from pipeline_alex.serving.copies import shared_among_copies
from pipeline_alex.serving.filters import Filter, Where
from pipeline_alex.serving.labelled import LabelledImages, in_gallery
from pipeline_alex.serving.model import Model


@dataclass(frozen=True)
class Match:
    label: str
    path: str  # of the item's photo that is most like the query
    score: float  # what matches are sorted by: the probability, or without one the cosine
    probability: float | None  # that the query shows this item
    cosine: float
    columns: Mapping[str, str]  # the table's other cells for that photo


@dataclass(frozen=True)
class Assignment:
    label: str  # the likeliest item
    confidence: float  # the probability that it is right
    decision: str  # known, new or unsure
    runners_up: tuple[tuple[str, float], ...]
    new_name: str | None = None  # shared by the new photos that seem to show one product


class CatalogueIndex:
    """It never changes, so any number of threads may ask."""

    def __init__(
        self,
        model: Model,
        images: LabelledImages,
        state: str,
        inventory: Known,
        known: list[Entry],
        embeddings: Floats,
    ) -> None:
        self.root, self.state, self.inventory, self._model = images.root, state, inventory, model
        self._has_tags = images.task.label_kind == "tag"
        is_gallery = np.array(in_gallery(known))
        self.entries = list(compress(known, is_gallery))
        self._files = {entry.file for entry in known} | set(images.scan.parsed.read)
        self.labels = list(dict.fromkeys(entry.label for entry in self.entries))
        self.columns = column_names(self.entries)
        self._by_path = {self.path_of(entry): entry for entry in self.entries}
        self._by_content = {entry.content: entry for entry in self.entries}
        items = _numbered([entry.label for entry in self.entries])
        self.photos = ItemIndex(embeddings if is_gallery.all() else embeddings[is_gallery], items)
        self._every_row = np.arange(len(items))
        self._last_narrowed: tuple[NDArray[np.int64], ItemIndex] | None = None
        self._matching = model.predictor.matching
        if not (model.classes or (self._matching and self._matching.assigner)):
            self._matching = _fitted_on(known, embeddings, is_gallery, images.project is not None)

    @classmethod
    def of(
        cls, model: Model, images: LabelledImages, before: "CatalogueIndex | None" = None
    ) -> "CatalogueIndex":
        state = images.state()  # first, so that a change from here on is seen next time
        inventory = images.inventory.check(images.entries, before.inventory if before else None)
        known, embeddings = _embedded(model, images)
        if len(known) < len(images.labelled):
            images.inventory.check_decoded(images.entries)
        return cls(model, images, state, inventory, known, embeddings)

    def path_of(self, entry: Entry) -> str:
        return entry.path if entry.url else os.path.join(self.root, entry.path)

    def entry_of(self, match: Match) -> Entry:
        return self._by_path[match.path]

    def entry_with(self, content: str) -> Entry | None:
        return self._by_content.get(content)

    def refuse_to_overwrite(self, *outputs: Path | None) -> None:
        for out in outputs:
            if out and out.exists() and (name := os.path.basename(out.resolve())):
                namesakes = (file for file in self._files if os.path.basename(file) == name)
                if any((self.root / file).resolve() == out.resolve() for file in namesakes):
                    raise PipelineError(f"{out} is part of the catalogue. Name another file.")

    @property
    def caveat(self) -> str | None:
        return self._matching.caveat if self._matching else None

    def search(self, queries: Floats, top: int, where: Where | None = None) -> list[list[Match]]:
        return [matches for matches, _ in self.answers(queries, top, where)]

    def assign(self, queries: Floats, precision: float, top: int) -> list[Assignment]:
        check_can_assign(self._model)
        if self._has_tags:
            raise PipelineError(
                "the catalogue's labels are tags, not products. Use predict with its own model."
            )
        if not self._matching:
            raise PipelineError(
                f"{self._model.path} holds no probabilities of items, and the catalogue has too "
                "few items with two photos to fit them on. Use a newly trained match model."
            )
        return [
            Assignment(
                best.label, best.score, decision or "", tuple((m.label, m.score) for m in rest)
            )
            for (best, *rest), decision in self.answers(queries, top, None, precision)
        ]

    def answers(
        self, queries: Floats, top: int, where: Where | None = None, precision: float = PRECISION
    ) -> list[tuple[list[Match], str | None]]:
        """Each query's matches, and its decision if there are probabilities."""
        if not 0.5 <= precision < 1:
            raise PipelineError(f"precision is {precision}. Give 0.5 or more, and under 1.")
        if top < 1:
            raise PipelineError(f"top is {top}. Ask for 1 or more.")
        rows, photos = self._narrowed(where) if where else (self._every_row, self.photos)
        if not len(queries):
            return []
        if not (self._matching and (assigner := self._matching.assigner)):
            lists = [photos.shortlist(block, top) for block in photos.blocks(queries)]
            return [
                ([self._match(*one, None) for one in zip(*row, strict=True)], None)
                for found in lists
                for row in zip(rows[found.photos], found.cosines, strict=True)
            ]
        ranked = shared_among_copies(assigner.rank(photos, queries, top), photos.embeddings)
        decisions = assigner.decisions(ranked.probabilities, precision, photos)
        parts = rows[ranked.photos], ranked.cosines, ranked.probabilities
        return [
            ([self._match(*one) for one in zip(*row, strict=True)][:top], decision)
            for *row, decision in zip(*parts, decisions, strict=True)
        ]

    def groups_among(self, photos: Floats) -> list[int]:
        """Look-alikes in the catalogue take part, since a few photos cannot show a crowd."""
        if not (self._matching and len(photos)):
            return []
        together = np.concatenate([photos, self.photos.photos_near(photos)])
        return self._matching.groups(together, "balanced")[: len(photos)].tolist()

    def _match(self, row: int, cosine: float, probability: float | None) -> Match:
        entry, cosine = self.entries[row], min(float(cosine), 1.0)
        probability = None if probability is None else float(probability)
        score = cosine if probability is None else probability
        return Match(
            entry.label, self.path_of(entry), score, probability, cosine, dict(entry.columns)
        )

    def _narrowed(self, where: Where) -> tuple[NDArray[np.int64], ItemIndex]:
        """A filter makes a smaller catalogue. The last is kept, since clients repeat theirs."""
        rows, last = np.flatnonzero(self._filter.passing(where)), self._last_narrowed
        if last is None or not np.array_equal(rows, last[0]):
            last = rows, ItemIndex(self.photos.embeddings[rows], self.photos.items[rows])
        self._last_narrowed = last
        return last

    @cached_property
    def _filter(self) -> Filter:
        return Filter(self.entries)


def check_can_assign(model: Model) -> None:
    if model.classes:
        raise PipelineError(
            f"{model.path} was trained to {model.task}, and assign files photos under products, "
            "which takes a match model. Use predict for its classes or tags."
        )


def _embedded(model: Model, images: LabelledImages) -> tuple[list[Entry], Floats]:
    """The labelled images that can be decoded, by label. The others are set aside."""
    entries = sorted(images.labelled, key=lambda entry: entry.label)
    names = [os.path.join(images.root, entry.path) for entry in entries]
    named = dict(zip(names, entries, strict=True))
    contents = {name: entry.content for name, entry in named.items()}

    def read(name: str) -> tuple[str, Pixels]:
        entry = named[name]
        try:
            return contents[name], entry_pixels(images.root, entry, model.framing)
        except FileChanged as error:
            images.scan.forget(entry.file)
            raise BadImage("unreadable", "it changed while it was being read") from error

    with arrays_kept_open():
        decoded, embeddings = cached_embeddings(
            model, contents, "catalogue", read, model.embed_trained_pixels
        )
    rows = {name: row for row, name in enumerate(decoded)}
    for name, entry in zip(names, entries, strict=True):
        if name not in rows:
            entry.set_aside("unreadable", "it cannot be decoded")
    if len(named) < len(names):  # a table names one file for several items
        embeddings = embeddings[[rows[name] for name in names if name in rows]]
    return [entry for name, entry in zip(names, entries, strict=True) if name in rows], embeddings


def _numbered(values: Sequence[object]) -> NDArray[np.int64]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def _fitted_on(
    entries: list[Entry], embeddings: Floats, is_gallery: NDArray[np.bool_], in_project: bool
) -> MatchCalibration | None:
    """For a model that holds no probabilities: on a project's val, or else on the catalogue."""
    rows = np.flatnonzero([e.used and (e.split == "val" or not in_project) for e in entries])
    chosen = [entries[row] for row in rows]
    photos = LabelledEmbeddings(
        embeddings[rows],
        _numbered([entry.label for entry in chosen]),
        _numbered([(entry.label, entry.variant or entry.content) for entry in chosen]),
        ~is_gallery[rows] | is_gallery.all(),
        is_gallery[rows],
    )
    matching = calibrate_matching(photos.sample(MAX_FITTED_PHOTOS)) if len(rows) else None
    if not (matching and matching.assigner):
        return None
    if not in_project:
        log.warning(
            "the model holds no probabilities of items, so they were fitted on the catalogue. "
            "They are too sure of themselves if the model was trained on it."
        )
    return matching
