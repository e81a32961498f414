"""Values for blank cells, label issues in filled ones, and a question for each cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import nsmallest
from itertools import compress

import numpy as np

from pipeline_alex.dataset.corrections import CONFIRM, SAMPLE, Correction, spelling
from pipeline_alex.dataset.entry import UNLABELLED
from pipeline_alex.dataset.proposals import (
    DOUBTFUL,
    MOST_QUESTIONS,
    Option,
    Picture,
    Proposal,
    Proposals,
    Question,
)
from pipeline_alex.dataset.tags import NO_TAGS, label_of
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.packing.packed import Split
from pipeline_alex.tasks.proposing import ProposalInputs
from pipeline_alex.tasks.tag.calibration import TagCalibration, calibrate
from pipeline_alex.tasks.tag.columns import (
    UNKNOWN,
    YES,
    Labels,
    TagColumn,
    Truth,
    with_places,
)
from pipeline_alex.tasks.tag.data import cells_in
from pipeline_alex.tasks.tag.label_issues import cell_issues, cross_fit

_OPTIONS = 6


class TagProposer:
    def propose(self, inputs: ProposalInputs) -> Proposals:
        finder, data = _CellFinder(inputs), inputs.data
        blanks, drawn = list(finder.blanks(data.unlabelled)), inputs.drawn.tolist()
        place = {data.unlabelled.paths[row]: number for number, row in enumerate(drawn)}
        sample = sorted((c for c in blanks if c.path in place), key=lambda cell: place[cell.path])
        blanks += (cell for split in ("train", "val") for cell in finder.blanks(data[split]))
        # The model's suggestions are kept away from the labels that it is scored on.
        unsure = nsmallest(MOST_QUESTIONS, (c for c in blanks if c.path not in place), _confidence)
        blanks += finder.blanks(data["test"])
        doubts = sorted(finder.issues(), key=_confidence, reverse=True)
        rows = [row for cell in blanks for row in cell.filled()]
        tagged = {row.path for row in rows}
        bare = {c.path: c for c in blanks if c.path not in tagged and not c.column.name}
        rows += (
            Proposal(c.path, NO_TAGS, c.confidence, UNLABELLED)
            for c in bare.values()
            if (c.given == UNKNOWN).all()
        )
        return Proposals(
            rows + [Proposal(c.path, c.answer(c.proposed), c.confidence, DOUBTFUL) for c in doubts],
            unlabelled=[cell.question(CONFIRM) for cell in unsure],
            doubts=[cell.question(CONFIRM) for cell in doubts[:MOST_QUESTIONS]],
            sample=[cell.question(SAMPLE) for cell in sample[:MOST_QUESTIONS]],
            names=sorted({value for column in finder.columns for value in column.values}),
        )


@dataclass(frozen=True, slots=True)
class Cell:
    """One column of one image. The arrays have a number for each of the column's tags."""

    path: str
    column: TagColumn
    given: Truth
    proposed: Truth
    probabilities: Floats
    confidence: float

    def filled(self) -> Iterator[Proposal]:
        for tag in np.flatnonzero((self.given == UNKNOWN) & (self.proposed == YES)):
            yield Proposal(
                self.path, self.column.tags[tag], float(self.probabilities[tag]), UNLABELLED
            )

    def answer(self, cell: Truth) -> str:
        yes, unknown = (list(compress(self.column.tags, cell == kind)) for kind in (YES, UNKNOWN))
        return label_of(yes, unknown) if yes or not self.column.name else self.column.prefix

    def question(self, action: str) -> Question:
        title, is_doubt = self.column.title, (self.given != UNKNOWN) & (self.given != self.proposed)
        text = f"Which {title} does this photo have?"
        if is_doubt.any():
            text = f"This photo has the {title} {self._words(self.given)}. What should it have?"
        first = [self.proposed, self.given] if is_doubt.any() else [self.proposed]
        cells = [*first, *self._runners_up()]
        options = {self.answer(cell): self._words(cell) for cell in cells}
        if self.column.name:
            options[self.column.prefix] = "None of these: leave it blank"
        return Question(
            text=text,
            pictures=[Picture(path=self.path)],
            options=[
                Option(text=words, rows=[Correction(action, self.path, answer)])
                for answer, words in options.items()
            ],
            confidence=self.confidence,
            typed=Correction(action, self.path, self.column.prefix),
            about=[self.path],
            prefix=self.column.prefix,
        )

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


def _confidence(cell: Cell) -> float:
    return cell.confidence


class _CellFinder:
    def __init__(self, inputs: ProposalInputs) -> None:
        self.inputs = inputs
        self.calibration = TagCalibration.from_stored(inputs.calibration, "the model")
        self.columns = self.calibration.columns
        self.labels = Labels(self.columns, [*inputs.data.names, ""])  # NO_LABEL takes the last
        self.answered = {
            (row.target, column)
            for row in inputs.answers
            if row.action in (CONFIRM, SAMPLE)
            for column in cells_in(row.value)[1]
        }

    def _is_open(self, path: str, column: TagColumn) -> bool:
        return (spelling(path), column.name) not in self.answered

    def blanks(self, split: Split) -> Iterator[Cell]:
        truth = self.labels.truth(split.labels)
        if not (truth == UNKNOWN).any():
            return
        probabilities = self.calibration.probabilities(self.inputs.outputs(split)).numpy()
        predicted = self.calibration.applying(probabilities)
        for column, place in with_places(self.columns):
            given, own = truth[:, place], probabilities[:, place]
            blank, proposed = given == UNKNOWN, predicted[:, place]
            if column.name:  # whose cell is blank or has a value
                proposed[np.arange(len(own)), own.argmax(axis=1)] = True
            each = np.where(blank, np.where(proposed, own, 1 - own), 1)
            sure = own.max(axis=1) if column.exclusive else each.prod(axis=1)
            cells = np.where(blank, proposed, given)
            for n in np.flatnonzero(blank.any(axis=1)).tolist():
                if self._is_open(split.paths[n], column):
                    yield Cell(split.paths[n], column, given[n], cells[n], own[n], float(sure[n]))

    def issues(self) -> Iterator[Cell]:
        labelled, data = self.inputs.labelled, self.inputs.data
        group_of = {
            path: 2 * group + side
            for side, split in enumerate((data["train"], data["val"]))
            for path, group in zip(split.paths, split.groups.tolist(), strict=True)
        }
        groups = np.array([group_of[path] for path in labelled.paths], np.int64)
        if len(np.unique(groups)) < 2:
            return
        truth = self.labels.truth(labelled.labels)
        logits = cross_fit(self.columns, labelled.features, truth, groups).logits
        probabilities = calibrate(self.columns, logits, truth, groups).probabilities(logits).numpy()
        for column, place in with_places(self.columns):
            given, own = truth[:, place], probabilities[:, place]
            for n, better, sure in cell_issues(column, own, given):
                if self._is_open(labelled.paths[n], column):
                    yield Cell(labelled.paths[n], column, given[n], better, own[n], sure)
