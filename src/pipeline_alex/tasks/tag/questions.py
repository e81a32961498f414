"""A product's blank or doubtful cell, as rows of proposals.csv and as one question."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from pipeline_alex.dataset.corrections import CONFIRM, Correction
from pipeline_alex.dataset.entry import UNLABELLED
from pipeline_alex.dataset.proposals import DOUBTFUL, Picture, Proposal, Question
from pipeline_alex.dataset.tags import NO_TAGS, label_of
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.tasks.questions import labelling
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, TagColumn, Truth

_OPTIONS = 6
_MOST_SHOWN = 12  # photos. The answer labels the product's others too.


@dataclass(frozen=True, slots=True)
class Cell:
    """One column of some photos of a product. The arrays have a number for each of its tags."""

    paths: list[str]
    product: int
    column: TagColumn
    given: Truth
    proposed: Truth
    probabilities: Floats
    confidence: float

    def as_filled(self) -> Iterator[Proposal]:
        for tag in np.flatnonzero((self.given == UNKNOWN) & (self.proposed == YES)):
            yield from self._rows(self.column.tags[tag], float(self.probabilities[tag]), UNLABELLED)

    def as_doubt(self) -> Iterator[Proposal]:
        return self._rows(self._answer(self.proposed), self.confidence, DOUBTFUL)

    def question(self, action: str) -> Question:
        title, is_doubt = self.column.title, (self.given != UNKNOWN) & (self.given != self.proposed)
        is_product = len(self.paths) > 1
        noun = "product" if is_product else "photo"
        text = f"Which {title} does this {noun} have?"
        if is_doubt.any():
            text = f"This {noun} has the {title} {self._words(self.given)}. What should it have?"
        first = [self.proposed, self.given] if is_doubt.any() else [self.proposed]
        options = {self._answer(cell): self._words(cell) for cell in (*first, *self._runners_up())}
        if self.column.name:
            options[self.column.prefix] = "None of these: leave it blank"
        removable = is_product and action == CONFIRM
        return Question(
            text=text,
            pictures=[Picture(path=path, removable=removable) for path in self.paths[:_MOST_SHOWN]],
            options=[
                labelling(words, self.paths, answer, action) for answer, words in options.items()
            ],
            confidence=self.confidence,
            typed=Correction(action, self.paths[0], self.column.prefix),
            about=self.paths,
            prefix=self.column.prefix,
        )

    def _rows(self, label: str, confidence: float, reason: str) -> Iterator[Proposal]:
        present = "" if (self.given == UNKNOWN).all() else self._answer(self.given)
        return (Proposal(path, label, confidence, reason, present=present) for path in self.paths)

    def _answer(self, cell: Truth) -> str:
        yes, unknown = (list(compress(self.column.tags, cell == kind)) for kind in (YES, UNKNOWN))
        return label_of(yes, unknown) if yes or not self.column.name else self.column.prefix

    def _runners_up(self) -> Iterator[Truth]:
        """The next likeliest values, or else the proposal with one unsure tag the other way."""
        exclusive = self.column.exclusive
        distance = -self.probabilities if exclusive else abs(self.probabilities - 0.5)
        for tag in np.argsort(distance, kind="stable")[:_OPTIONS]:
            cell = np.zeros_like(self.proposed) if exclusive else self.proposed.copy()
            cell[tag] = cell[tag] != YES
            yield cell

    def _words(self, cell: Truth) -> str:
        return ", ".join(compress(self.column.values, cell == YES)) or NO_TAGS
