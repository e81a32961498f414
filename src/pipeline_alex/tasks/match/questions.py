"""From clustered photos to proposals and questions: are these one product?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from pipeline_alex.dataset.corrections import CHECK, CONFIRM, DIFFER, RIGHT, WRONG, Correction
from pipeline_alex.dataset.entry import UNLABELLED
from pipeline_alex.dataset.proposals import MOST_QUESTIONS, Option, Picture, Proposal, Question
from pipeline_alex.matching.new_products import placeholders
from pipeline_alex.matching.photos import Appearance
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.packing.packed import NO_LABEL
from pipeline_alex.tasks.match.clustering import Clustering
from pipeline_alex.tasks.questions import excluding, labelling

SHOWN = 3  # photos of a known item
_MOST_ASKED = 12  # photos in one question. The rest of a larger group come after the next run.
_MIN_PARTNER_PROBABILITY = 0.1


class ClusterQuestions:
    def __init__(
        self,
        paths: list[str],
        labels: Integers,
        items: list[str],
        clustering: Clustering,
        appearance: Appearance,
    ) -> None:
        """The unlabelled photos come first."""
        self.paths, self.clustering, self.items = paths, clustering, len(items)
        self.unlabelled: dict[int, list[int]] = defaultdict(list)  # by group, the surest first
        self.known: dict[int, list[str]] = defaultdict(list)
        for row in np.argsort(-clustering.confidences, kind="stable").tolist():
            if labels[row] == NO_LABEL:
                self.unlabelled[int(clustering.groups[row])].append(row)
            else:
                self.known[int(labels[row])].append(paths[row])
        new = np.flatnonzero(clustering.groups >= self.items)
        decisions = [clustering.decisions[row] for row in new]
        groups = clustering.groups[new].tolist()
        self.names = dict(enumerate(items)) | placeholders(
            groups, appearance[new], decisions, items
        )

    def proposals(self) -> Iterator[Proposal]:
        for group in sorted(self.unlabelled, key=self.names.__getitem__):
            for row in self.unlabelled[group]:
                probability = float(self.clustering.confidences[row])
                yield Proposal(
                    self.paths[row],
                    self.names[group],
                    probability,
                    UNLABELLED,
                    decision=self.clustering.decisions[row],
                )

    def questions(self) -> Iterator[Question]:
        for group in sorted(self.unlabelled, key=self._expected_gain, reverse=True)[
            :MOST_QUESTIONS
        ]:
            rows = self.unlabelled[group][:_MOST_ASKED]
            if group < self.items or len(rows) > 1:
                yield self._together(rows, group, float(self.clustering.confidences[rows].mean()))
            else:
                yield self._alone(rows[0], group)

    def check(self, row: int) -> Question:
        """A yes also labels the two, unless that would guess at an item that was not shown."""
        rows = row, int(self.clustering.nearest[row])
        pair = self.paths[row], self.paths[rows[1]]
        groups = self.clustering.groups[list(rows)].tolist()
        name, is_labelled = self.names[groups[1]], pair[1] in self.known.get(groups[1], ())
        labelled = pair[:1] if is_labelled else pair if min(groups) >= self.items else ()
        yes = [Correction(CHECK, pair[0], RIGHT), *(Correction(CONFIRM, p, name) for p in labelled)]
        no = [Correction(CHECK, pair[0], WRONG), Correction(DIFFER, *pair)]
        return Question(
            text="Do these two photos show the same product?",
            pictures=[
                Picture(path=pair[0]),
                Picture(path=pair[1], caption=name if is_labelled else ""),
            ],
            options=[Option(text="The same", rows=yes), Option(text="Not the same", rows=no)],
            about=[pair[0]],
        )

    def _expected_gain(self, group: int) -> float:
        """The wrong pairs that an answer is expected to part, and the right links that it adds."""
        rows = self.unlabelled[group][:_MOST_ASKED]
        probabilities, known = self.clustering.confidences[rows], len(self.known.get(group, ()))
        if len(rows) + known == 1:
            return float(1 - probabilities[0])
        wrong_pairs = (1 - probabilities).sum() * (known + (len(rows) - 1) / 2)
        return float(wrong_pairs + probabilities.sum())

    def _alone(self, row: int, group: int) -> Question:
        partner, probability = (
            int(self.clustering.partners[row]),
            float(self.clustering.partner_probabilities[row]),
        )
        if probability >= _MIN_PARTNER_PROBABILITY and partner < self.items:
            return self._together([row], partner, probability)
        if probability >= _MIN_PARTNER_PROBABILITY and len(self.unlabelled[partner]) == 1:
            return self._together([row, *self.unlabelled[partner]], group, probability)
        path = self.paths[row]
        return Question(
            text="No other photo was matched with this one. Which product is it?",
            pictures=[Picture(path=path)],
            options=[labelling("A product of its own", [path], self.names[group]), excluding(path)],
            confidence=1 - probability,
            typed=Correction(CONFIRM, path),
            about=[path],
        )

    def _together(self, rows: Sequence[int], group: int, probability: float) -> Question:
        paths, name = [self.paths[row] for row in rows], self.names[group]
        known = self.known.get(group, [])[:SHOWN]
        apart = [(path, name) for path in paths] if known else combinations(paths, 2)
        is_pair = len(paths) + bool(known) == 2
        no = "Not the same" if is_pair else "None of them is" if known else "All different"
        these = "Does this photo" if len(paths) == 1 else "Do these photos"
        return Question(
            text=f"{these} show {name if known else 'the same product'}?",
            pictures=[Picture(path=path, removable=not is_pair) for path in paths]
            + [Picture(path=path, caption=name) for path in known],
            options=[
                labelling("The same", paths, name),
                Option(text=no, rows=[Correction(DIFFER, *pair) for pair in apart]),
            ],
            confidence=probability if is_pair else None,
            about=paths,
        )
