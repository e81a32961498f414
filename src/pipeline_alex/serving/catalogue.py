"""A model with labelled images, which says what product a photo shows."""

import copy
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline_alex.dataset.inventory import Shrunk
from pipeline_alex.errors import explained_os_errors
from pipeline_alex.images.box import Box
from pipeline_alex.matching.assignment import NEW, PRECISION
from pipeline_alex.matching.new_products import groups_among, placeholders
from pipeline_alex.matching.reframing import Queries
from pipeline_alex.serving.catalogue_index import (
    Assignment,
    CatalogueIndex,
    Match,
)
from pipeline_alex.serving.filters import Where
from pipeline_alex.serving.model import Images, Model
from pipeline_alex.serving.opening import open_model
from pipeline_alex.serving.queries import image_queries
from pipeline_alex.serving.sources import place_for_command, place_of, source_at

__all__ = ["Assignment", "Catalogue", "Match"]


class Catalogue:
    """`images` is a project's folder, or anything that the setting may be.

    By default, it is a release's own catalogue, or else the project that the model lies in.
    Any number of threads may ask while one updates: each answer comes from one whole `index`.
    """

    def __init__(
        self, model: Model | str | os.PathLike[str], images: str | os.PathLike[str] | None = None
    ) -> None:
        self.model = model if isinstance(model, Model) else open_model(Path(model))
        self._place = place_of(self.model) if images is None else Path(images)
        self._updating = threading.Lock()
        self._refused: tuple[object, str] | None = None  # in which state, and why
        with explained_os_errors():
            self._source = source_at(self._place)
            self.index = CatalogueIndex(self.model, self._source)

    def __len__(self) -> int:
        return len(self.index.entries)

    @property
    def labels(self) -> list[str]:
        return list(self.index.labels)

    def update(self) -> bool:
        """Take in what has changed, and say whether anything has. A failure changes nothing."""
        with self._updating, explained_os_errors():
            source = source_at(self._place, self._source)
            if (state := source.state()) == self.index.state:
                return False
            # A server asks every few seconds, and a refusal can take as long as an update.
            attempt = state, source.refusal_state()
            if self._refused and self._refused[0] == attempt:
                raise Shrunk(self._refused[1])
            try:
                self.index = CatalogueIndex(self.model, source, self.index.inventory)
                self._source = source
            except Shrunk as error:
                self._refused = attempt, str(error)
                raise
            return True

    def with_model(self, model: Model) -> "Catalogue":
        """Another catalogue of the same place, which knows what this one has held."""
        other = copy.copy(self)
        other.model = model
        other._source = source_at(self._place, self._source)
        other.index = CatalogueIndex(model, other._source, self.index.inventory)
        return other

    def search(
        self,
        images: Images,
        top: int = 10,
        where: Where | None = None,
        box: Sequence[float] | None = None,
    ) -> list[list[Match]]:
        """For each image, its likeliest items. `where` maps a column to a value, or to several."""
        index, part = self.index, None if box is None else Box.of(box)
        parts = image_queries(self.model, images, part)
        return [
            answer.matches for queries in parts for answer in index.answers(queries, top, where)
        ]

    def assign(
        self, images: Images, precision: float = PRECISION, top: int = 3
    ) -> list[Assignment]:
        """`precision` is how often the decision `known` is to be right."""
        return self.assign_queries(image_queries(self.model, images), precision, top)

    def assign_queries(
        self, parts: Iterable[Queries], precision: float, top: int
    ) -> list[Assignment]:
        index = self.index
        index.check_can_assign()
        answers, appearances = [], []
        for queries in parts:
            answers += index.answers(queries, top, None, precision)
            appearances.append(queries.photos.appearance)
        found = [answer.assignment() for answer in answers]
        new = [row for row, one in enumerate(found) if one.decision == NEW]
        if not (index.matching and new):
            return found
        embeddings = np.array([answers[row].embedding for row in new])
        groups = groups_among(index.matching, embeddings, index.items.photos.embeddings).tolist()
        photos = np.concatenate(appearances)[new]
        names = placeholders(groups, photos, [NEW] * len(new), index.labels)
        for row, group in zip(new, groups, strict=True):
            found[row] = replace(found[row], new_name=names[group])
        return found


def catalogue_for_command(model: Model, given: Path | None) -> Catalogue:
    return Catalogue(model, place_for_command(model, given))
