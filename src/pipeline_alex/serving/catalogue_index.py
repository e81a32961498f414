"""A catalogue at one moment: its images, their embeddings, and the answers that they give."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.inventory import Known
from pipeline_alex.dataset.layouts.cell_values import label_key
from pipeline_alex.dataset.other_columns import column_names, leading_columns
from pipeline_alex.errors import PipelineError
from pipeline_alex.matching.assignment import KNOWN, PRECISION, UNSURE, Ranking
from pipeline_alex.matching.copies import shared_among_copies
from pipeline_alex.matching.item_index import SCORED_ITEMS, ItemIndex
from pipeline_alex.matching.photos import Photos
from pipeline_alex.matching.reframing import Queries, rank_reframed
from pipeline_alex.metrics.arrays import Floats, Mask
from pipeline_alex.serving.filters import Filter, Where
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.sources import Source, numbered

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

    def __init__(self, model: Model, source: Source, earlier: Known | None = None) -> None:
        self.state = source.state()  # first, so that a change from here on is seen next time
        found = source.read(model, earlier)
        self.root, self.entries, self.matching = found.root, found.entries, found.matching
        self.inventory = found.inventory
        self._model, self._has_tags, self._files = model, found.has_tags, found.files
        self.labels = list(dict.fromkeys(entry.label for entry in self.entries))
        self.columns = column_names(self.entries)
        self._by_path = {self.path_of(entry): entry for entry in self.entries}
        self._by_content = {entry.content: entry for entry in self.entries}
        self.items = ItemIndex(found.photos, numbered([entry.label for entry in self.entries]))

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
