"""Values for blank cells, and label issues in filled ones. Photos that share a cell go together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import nsmallest
from operator import attrgetter

import numpy as np
import torch

from pipeline_alex.console import log
from pipeline_alex.dataset.corrections import CONFIRM, DIFFER, SAMPLE, spelling
from pipeline_alex.dataset.entry import UNLABELLED
from pipeline_alex.dataset.proposals import MOST_QUESTIONS, Proposal, Proposals
from pipeline_alex.dataset.tags import NO_TAGS
from pipeline_alex.linear.within_class import class_means
from pipeline_alex.metrics.arrays import Floats, Integers, Mask
from pipeline_alex.packing.packed import Split
from pipeline_alex.tasks.proposing import ProposalInputs
from pipeline_alex.tasks.tag.applicability import find_not_applicable
from pipeline_alex.tasks.tag.calibration import TagCalibration, calibrate
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, Labels, TagColumn, Truth, with_places
from pipeline_alex.tasks.tag.data import cells_in
from pipeline_alex.tasks.tag.label_issues import cell_issues, cross_fit
from pipeline_alex.tasks.tag.questions import Cell
from pipeline_alex.tasks.tag.thresholds import applicable

# In a column that differs within more products than this, as colour does, each variant has a cell.
_MAX_DIFFERING = 0.1
_confidence = attrgetter("confidence")


class TagProposer:
    def propose(self, inputs: ProposalInputs) -> Proposals:
        finder, data = _CellFinder(inputs), inputs.data
        for column, tags in finder.not_applicable.items():
            log.info(f"propose: {column} does not apply where {' or '.join(tags)}")
        blanks = list(finder.blanks(data.unlabelled))
        # A product is drawn with its first photo, or those with many photos would be drawn more.
        place = {row: number for number, row in enumerate(inputs.drawn.tolist())}
        sample = sorted((c for c in blanks if c.product in place), key=lambda c: place[c.product])
        asked = _joined(cell for cell in blanks if cell.product not in place)
        for split in data.splits:
            blanks += (cells := list(finder.blanks(split)))
            asked += _joined(cells)
        doubts = sorted(finder.issues(), key=_confidence, reverse=True)
        rows = [row for cell in blanks for row in cell.as_filled()]
        tagged = {row.path for row in rows}
        rows += (
            Proposal(path, NO_TAGS, cell.confidence, UNLABELLED)
            for cell in blanks
            if not cell.column.name and (cell.given == UNKNOWN).all()
            for path in cell.paths
            if path not in tagged
        )
        return Proposals(
            rows + [row for cell in doubts for row in cell.as_doubt()],
            unlabelled=[c.question(CONFIRM) for c in nsmallest(MOST_QUESTIONS, asked, _confidence)],
            doubts=[cell.question(CONFIRM) for cell in _joined(doubts)[:MOST_QUESTIONS]],
            sample=[cell.question(SAMPLE) for cell in sample[:MOST_QUESTIONS]],
            names=sorted({value for column in finder.columns for value in column.values}),
        )


def _joined(cells: Iterable[Cell]) -> list[Cell]:
    """One question serves a product's variants, if it would offer them the same change."""
    alike = defaultdict(list)
    for cell in cells:
        change = cell.given.tobytes(), cell.proposed.tobytes()
        alike[cell.product, cell.column.name, change].append(cell)
    return [
        replace(own[0], paths=[path for cell in own for path in cell.paths])
        for own in alike.values()
    ]


@dataclass(frozen=True)
class _Photos:
    paths: list[str]
    products: Integers
    variants: Integers
    truth: Truth


@dataclass(frozen=True)
class _Sharing:
    """Which photos share a cell of one column."""

    cells: Integers  # each photo's, from 0
    firsts: Integers  # each cell's first photo

    def means(self, values: Floats) -> Floats:
        cells = torch.from_numpy(self.cells)
        return class_means(torch.from_numpy(values), cells, len(self.firsts)).numpy()

    def photos(self) -> list[Integers]:
        order = np.argsort(self.cells, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.cells))[:-1])


class _CellFinder:
    def __init__(self, inputs: ProposalInputs) -> None:
        self.inputs, data, labelled = inputs, inputs.data, inputs.labelled
        self.calibration = TagCalibration.from_stored(inputs.calibration, "the model")
        self.columns = self.calibration.columns
        self.labels = Labels(self.columns, [*data.names, ""])  # NO_LABEL takes the last
        # From the table and not the model, which may be older than this rule.
        self.not_applicable = find_not_applicable(self.columns, self.labels, data.splits)
        self.answered = {
            (row.target, column)
            for row in inputs.answers
            if row.action in (CONFIRM, SAMPLE)
            for column in cells_in(row.value)[1]
        }
        self.taken_out = {row.target for row in inputs.answers if row.action == DIFFER}
        self.labelled = self._photos(
            labelled.paths, labelled.groups, labelled.variants, labelled.labels
        )
        self.of_products = {
            column.name
            for column, place in with_places(self.columns)
            if _is_of_products(self.labelled.truth[:, place], self.labelled.products)
        }

    def blanks(self, split: Split) -> Iterator[Cell]:
        photos = self._photos(split.paths, split.groups, split.variants, split.labels)
        if not (is_blank := photos.truth == UNKNOWN).any():
            return
        probabilities = self.calibration.probabilities(self.inputs.outputs(split)).numpy()
        sharings = [self._sharing(photos, *column) for column in with_places(self.columns)]
        for sharing, (_, place) in zip(sharings, with_places(self.columns), strict=True):
            probabilities[:, place] = sharing.means(probabilities[:, place])[sharing.cells]
        predicted = self.calibration.likeliest(probabilities)
        applies = self._applicable(np.where(is_blank, predicted, photos.truth == YES))
        for sharing, (column, place) in zip(sharings, with_places(self.columns), strict=True):
            firsts, members = sharing.firsts, sharing.photos()
            given, own = photos.truth[firsts, place], probabilities[firsts, place]
            blank, proposed = given == UNKNOWN, predicted[firsts, place]
            if column.name:  # whose cell is blank or has a value
                proposed[np.arange(len(own)), own.argmax(axis=1)] = True
            each = np.where(blank, np.where(proposed, own, 1 - own), 1)
            sure = own.max(axis=1) if column.exclusive else each.prod(axis=1)
            cells = np.where(blank, proposed, given)
            for n in np.flatnonzero(blank.any(axis=1)).tolist():
                if paths := self._open(photos, members[n], column, applies[:, place.start]):
                    product = int(photos.products[firsts[n]])
                    yield Cell(paths, product, column, given[n], cells[n], own[n], float(sure[n]))

    def issues(self) -> Iterator[Cell]:
        photos, labelled = self.labelled, self.inputs.labelled
        if len(np.unique(labelled.groups)) < 2:
            return
        logits = cross_fit(self.columns, labelled.features, photos.truth, labelled.groups).logits
        applies = self._applicable(photos.truth == YES)
        for column, place in with_places(self.columns):
            sharing = self._sharing(photos, column, place)
            firsts, members = sharing.firsts, sharing.photos()
            given = photos.truth[firsts, place]
            means = torch.from_numpy(sharing.means(logits[:, place].numpy()))
            calibration = calibrate([column], means, given, labelled.groups[firsts])
            own = calibration.probabilities(means).numpy()
            for n, better, sure in cell_issues(column, own, given):
                if paths := self._open(photos, members[n], column, applies[:, place.start]):
                    product = int(photos.products[firsts[n]])
                    yield Cell(paths, product, column, given[n], better, own[n], sure)

    def _photos(
        self, paths: list[str], groups: Integers, variants: Integers, labels: Integers
    ) -> _Photos:
        """A photo that a person took out of a question is asked about as a product of its own."""
        is_alone = np.array([spelling(path) in self.taken_out for path in paths], bool)
        products = np.where(is_alone, -1 - np.arange(len(paths)), groups)
        return _Photos(paths, products, variants, self.labels.truth(labels))

    def _sharing(self, photos: _Photos, column: TagColumn, place: slice) -> _Sharing:
        keys = [photos.products, _numbered(photos.truth[:, place])]
        if column.name not in self.of_products:
            keys.append(photos.variants)
        cells = _numbered(np.stack(keys, axis=1))
        return _Sharing(cells, np.unique(cells, return_index=True)[1])

    def _applicable(self, has: Mask) -> Mask:
        return applicable(self.columns, self.not_applicable, has)

    def _open(self, photos: _Photos, rows: Integers, column: TagColumn, applies: Mask) -> list[str]:
        paths = (photos.paths[row] for row in rows[applies[rows]].tolist())
        return [path for path in paths if (spelling(path), column.name) not in self.answered]


def _is_of_products(truth: Truth, products: Integers) -> bool:
    """Whether the photos of a product agree in this column, wherever several have a value."""
    is_filled = (truth != UNKNOWN).any(axis=1)
    products, values = products[is_filled], _numbered(truth[is_filled])
    photos = np.unique(products, return_counts=True)[1]
    distinct = np.unique(np.unique([products, values], axis=1)[0], return_counts=True)[1]
    return bool((distinct > 1).sum() < _MAX_DIFFERING * (photos > 1).sum())


def _numbered(rows: Truth | Integers) -> Integers:
    """Equal for equal rows, from 0 in the order of their first appearance."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows], np.int64)
