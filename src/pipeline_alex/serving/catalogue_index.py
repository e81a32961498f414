"""A catalogue at one moment: its images, their embeddings, and the answers that they give."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.console import log
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.inventory import Known
from pipeline_alex.dataset.layouts.cell_values import label_key
from pipeline_alex.dataset.other_columns import column_names, leading_columns
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import Pixels
from pipeline_alex.images.opening import BadImage
from pipeline_alex.matching.assignment import KNOWN, PRECISION, UNSURE, Ranking
from pipeline_alex.matching.calibration import (
    MAX_FITTED_PHOTOS,
    MatchCalibration,
    calibrate_matching,
)
from pipeline_alex.matching.copies import shared_among_copies
from pipeline_alex.matching.episodes import HeldOut, LabelledCatalogue
from pipeline_alex.matching.item_index import SCORED_ITEMS, ItemIndex
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.photos import Photos
from pipeline_alex.matching.reframing import Queries, rank_reframed
from pipeline_alex.metrics.arrays import Floats, Mask
from pipeline_alex.packing.originals import FileChanged, arrays_kept_open, entry_pixels
from pipeline_alex.serving.cached import cached_rows
from pipeline_alex.serving.filters import Filter, Where
from pipeline_alex.serving.labelled import LabelledImages, in_gallery
from pipeline_alex.serving.model import Model

_MOST_UNNAMED_COLOURS = 12


@dataclass(frozen=True)
class Colour:
    name: str  # empty if the data names no colours
    path: str  # of its photo that is most like the match's, and so usually from the same side


@dataclass(frozen=True)
class Match:
    label: str
    path: str  # of the item's photo that is most like the query
    score: float  # the probability, or the cosine if the model gives no probabilities at all
    probability: float | None  # that the query shows this item; only ten items get one
    cosine: float
    columns: Mapping[str, str]  # the table's other cells for that photo
    colours: tuple[Colour, ...] = ()  # all of the item's, starting with that photo's


@dataclass(frozen=True)
class Assignment:
    label: str  # the likeliest item
    confidence: float  # the probability that it is right
    decision: str  # known, new or unsure
    runners_up: tuple[tuple[str, float | None], ...]
    new_name: str | None = None  # shared by the new photos that seem to show one product


@dataclass(frozen=True)
class Answer:
    matches: list[Match]
    embedding: Floats  # of the query, as it was last framed
    decision: str | None = None  # if there are probabilities
    probability_new: float | None = None  # that it shows none of the catalogue's items

    def assignment(self) -> Assignment:
        best, *others = self.matches
        runners_up = tuple((match.label, match.probability) for match in others)
        return Assignment(best.label, best.score, self.decision or UNSURE, runners_up)


class CatalogueIndex:
    """It never changes, so any number of threads may ask."""

    def __init__(
        self,
        model: Model,
        images: LabelledImages,
        state: str,
        inventory: Known,
        known: list[Entry],
        photos: Photos,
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
        self.items = ItemIndex(photos if is_gallery.all() else photos[is_gallery], items)
        self.matching = model.predictor.matching
        if not (model.classes or (self.matching and self.matching.assigner)):
            self.matching = _fitted_on(known, photos, is_gallery, images.project is not None)

    @classmethod
    def of(
        cls, model: Model, images: LabelledImages, before: "CatalogueIndex | None" = None
    ) -> "CatalogueIndex":
        state = images.state()  # first, so that a change from here on is seen next time
        inventory = images.inventory.check(images.entries, before.inventory if before else None)
        known, photos = _described(model, images)
        if len(known) < len(images.labelled):
            images.inventory.check_decoded(images.entries)
        return cls(model, images, state, inventory, known, photos)

    def path_of(self, entry: Entry) -> str:
        return entry.path_from(self.root)

    def entry_of(self, found: Match | Colour) -> Entry:
        return self._by_path[found.path]

    def entry_with(self, content: str) -> Entry | None:
        return self._by_content.get(content)

    def refuse_to_overwrite(self, *outputs: Path | None) -> None:
        for out in outputs:
            if out and out.exists() and (name := os.path.basename(out.resolve())):
                namesakes = (file for file in self._files if os.path.basename(file) == name)
                if any((self.root / file).resolve() == out.resolve() for file in namesakes):
                    raise PipelineError(f"{out} is part of the catalogue. Name another file.")

    def check_has_products(self) -> None:
        if self._has_tags:
            raise PipelineError(
                "the catalogue's labels are tags, not products. Use predict with its own model."
            )

    def check_can_assign(self) -> None:
        check_can_assign(self._model)
        self.check_has_products()
        if not self.matching:
            raise PipelineError(
                f"{self._model.path} holds no probabilities of items, and the catalogue has too "
                "few items with two photos to fit them on. Use a newly trained match model."
            )

    def answers(
        self, queries: Queries, top: int, where: Where | None = None, precision: float = PRECISION
    ) -> list[Answer]:
        """`where` only hides results. Probabilities and decisions are about the whole catalogue."""
        if not 0.5 <= precision < 1:
            raise PipelineError(f"precision is {precision}. Give 0.5 or more, and under 1.")
        if top < 1:
            raise PipelineError(f"top is {top}. Ask for 1 or more.")
        passing = self.filter.passing(where) if where else None
        assigner = self.matching.assigner if self.matching else None
        if not assigner:
            by_cosine = self._by_cosine(queries.photos, top, passing)
            return [
                Answer([self._match(row, cosine, None, cosine) for row, cosine in own], embedding)
                for own, embedding in zip(by_cosine, queries.photos.embeddings, strict=True)
            ]
        photos, ranking = rank_reframed(assigner, self.items, queries)
        ranking = shared_among_copies(ranking, self.items.photos.embeddings)
        decisions = assigner.decisions(ranking, precision, self.items)
        needs_more = where or top > SCORED_ITEMS
        further = self._by_cosine(photos, top + SCORED_ITEMS, passing) if needs_more else None
        answers = []
        for number, (embedding, decision) in enumerate(
            zip(photos.embeddings, decisions, strict=True)
        ):
            matches = self._scored(ranking, number, embedding, passing)
            best = self.entries[ranking.photos[number, 0]].label
            if decision == KNOWN and not (matches and matches[0].label == best):
                decision = UNSURE  # or it would seem to speak of the first result that is shown
            if further:
                scored = {match.label for match in matches}
                others = (self._match(row, cosine, None, 0.0) for row, cosine in next(further))
                matches += (match for match in others if match.label not in scored)
            of_none = max(0.0, 1 - float(ranking.probabilities[number].sum()))
            answers.append(Answer(matches[:top], embedding, decision, of_none))
        return answers

    def _scored(
        self, ranking: Ranking, number: int, embedding: Floats, passing: Mask | None
    ) -> list[Match]:
        """One query's scored items, each with its nearest photo that passes the filter."""
        matches = []
        parts = ranking.photos, ranking.cosines, ranking.probabilities
        for row, cosine, probability in zip(
            *(part[number].tolist() for part in parts), strict=True
        ):
            found = (
                (row, cosine)
                if passing is None
                else self.items.nearest_photo(embedding, row, passing)
            )
            if found:
                matches.append(self._match(found[0], found[1], probability, score=probability))
        return matches

    def _by_cosine(
        self, queries: Photos, count: int, passing: Mask | None
    ) -> Iterator[list[tuple[int, float]]]:
        """For each query, the row and cosine of each of its nearest items' nearest photo."""
        for block in self.items.blocks(queries):
            found = self.items.nearest_items(block.embeddings, count, passing)
            for rows, cosines in zip(found.rows.tolist(), found.cosines.tolist(), strict=True):
                yield [pair for pair in zip(rows, cosines, strict=True) if pair[1] > -np.inf]

    def _match(self, row: int, cosine: float, probability: float | None, score: float) -> Match:
        entry, path = self.entries[row], self.path_of(self.entries[row])
        score, cosine, colours = min(score, 1.0), min(cosine, 1.0), self._colours(row)
        return Match(entry.label, path, score, probability, cosine, dict(entry.columns), colours)

    def _colours(self, row: int) -> tuple[Colour, ...]:
        if self._model.classes:
            return ()
        rows, names = self.items.photos_like(row).tolist(), self._colour_names
        if not names:  # then each photo counts as a colour, as it does in training
            shown = [("", other) for other in rows[:_MOST_UNNAMED_COLOURS]]
        else:
            nearest_of: dict[str, tuple[str, int]] = {}
            for other in filter(names.__getitem__, rows):
                nearest_of.setdefault(label_key(names[other]), (names[other], other))
            shown = list(nearest_of.values())
        return tuple(Colour(name, self.path_of(self.entries[other])) for name, other in shown)

    @cached_property
    def _colour_names(self) -> list[str]:
        """Each photo's, or an empty list if no photo has one."""
        headers = leading_columns(self.columns)["colour"]
        names = [
            next((entry.columns[h] for h in headers if h in entry.columns), entry.variant)
            for entry in self.entries
        ]
        return names if any(names) else []

    @cached_property
    def filter(self) -> Filter:
        return Filter(self.entries)


def check_can_assign(model: Model) -> None:
    if model.classes:
        raise PipelineError(
            f"{model.path} was trained to {model.task}, and assign files photos under products, "
            "which takes a match model. Use predict for its classes or tags."
        )


def _described(model: Model, images: LabelledImages) -> tuple[list[Entry], Photos]:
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
        decoded, records = cached_rows(
            model, contents, "catalogue", read, model.describe_trained_pixels
        )
    rows = {name: row for row, name in enumerate(decoded)}
    for name, entry in zip(names, entries, strict=True):
        if name not in rows:
            entry.set_aside("unreadable", "it cannot be decoded")
    if len(named) < len(names):  # a table names one file for several items
        records = records[[rows[name] for name in names if name in rows]]
    return [
        entry for name, entry in zip(names, entries, strict=True) if name in rows
    ], Photos.from_records(records)


def _numbered(values: Sequence[object]) -> NDArray[np.int64]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def _fitted_on(
    entries: list[Entry], photos: Photos, is_gallery: Mask, in_project: bool
) -> MatchCalibration | None:
    """For a model that holds no probabilities: on a project's val, or else on the catalogue."""
    rows = np.flatnonzero(
        [e.scored and e.split == "val" if in_project else e.used for e in entries]
    )
    if not len(rows):
        return None
    labels = _numbered([entry.label for entry in entries])
    variants = _numbered([(entry.label, entry.variant or entry.content) for entry in entries])
    rows = rows[:MAX_FITTED_PHOTOS]
    is_query = ~is_gallery | is_gallery.all()
    val = LabelledEmbeddings(photos.embeddings, labels, variants, is_query, is_gallery).take(rows)
    held_out = HeldOut(LabelledCatalogue(photos, labels, variants, is_gallery), rows)
    matching = calibrate_matching(val, [held_out])
    if not matching.assigner:
        return None
    if not in_project:
        log.warning(
            "the model holds no probabilities of items, so they were fitted on the catalogue. "
            "They are overconfident if the model was trained on it."
        )
    return matching
