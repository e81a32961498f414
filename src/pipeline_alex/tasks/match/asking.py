"""From sorted photos to proposals and questions: are these one product?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, count

import numpy as np

from pipeline_alex.dataset.corrections import CHECK, CONFIRM, DIFFER, RIGHT, WRONG, Correction
from pipeline_alex.dataset.entry import UNLABELLED
from pipeline_alex.dataset.proposals import MOST_QUESTIONS, Option, Picture, Proposal, Question
from pipeline_alex.files import digest
from pipeline_alex.packing.packed import NO_LABEL
from pipeline_alex.tasks.match.sorting import Sorting
from pipeline_alex.tasks.parts import Indices
from pipeline_alex.tasks.questions import excluding, labelling

SHOWN = 3  # photos of a known item
_MOST_ASKED = 12  # photos in one question. The rest of a larger group come after the next run.
_LEAST_CHANCE = 0.1


class SortedPhotos:
    def __init__(
        self, paths: list[str], labels: Indices, items: list[str], found: Sorting, keys: list[int]
    ) -> None:
        """`keys` are hashes of the unlabelled photos' pixels. Those photos come first."""
        self.paths, self.found, self.items = paths, found, len(items)
        self.loose: dict[int, list[int]] = defaultdict(list)  # by group, the surest first
        self.known: dict[int, list[str]] = defaultdict(list)
        for row in np.argsort(-found.confidences, kind="stable").tolist():
            if labels[row] == NO_LABEL:
                self.loose[int(found.groups[row])].append(row)
            else:
                self.known[int(labels[row])].append(paths[row])
        self.names, taken = dict(enumerate(items)), set(items)
        for group, rows in self.loose.items():
            if group >= self.items:
                # Not by path: next week's photos may have this week's names.
                members = sorted(keys[row] for row in rows)
                names = (f"new-{digest([members, again])[:8]}" for again in count())
                self.names[group] = next(name for name in names if name not in taken)
                taken.add(self.names[group])

    def proposals(self) -> Iterator[Proposal]:
        for group in sorted(self.loose, key=self.names.__getitem__):
            for row in self.loose[group]:
                chance = float(self.found.confidences[row])
                yield Proposal(self.paths[row], self.names[group], chance, UNLABELLED)

    def questions(self) -> Iterator[Question]:
        for group in sorted(self.loose, key=self._worth, reverse=True)[:MOST_QUESTIONS]:
            rows = self.loose[group][:_MOST_ASKED]
            if group < self.items or len(rows) > 1:
                yield self._together(rows, group, float(self.found.confidences[rows].mean()))
            else:
                yield self._alone(rows[0], group)

    def check(self, row: int) -> Question:
        pair = self.paths[row], self.paths[self.found.nearest[row]]
        no = [Correction(CHECK, pair[0], WRONG), Correction(DIFFER, *pair)]
        return Question(
            text="Do these two photos show the same product?",
            pictures=[Picture(path=path) for path in pair],
            options=[
                Option(text="The same", rows=[Correction(CHECK, pair[0], RIGHT)]),
                Option(text="Not the same", rows=no),
            ],
            about=[pair[0]],
        )

    def _worth(self, group: int) -> float:
        """The wrong pairs that an answer is expected to part, and the right links that it adds."""
        rows = self.loose[group][:_MOST_ASKED]
        chances, known = self.found.confidences[rows], len(self.known.get(group, ()))
        if len(rows) + known == 1:
            return float(1 - chances[0])
        wrong_pairs = (1 - chances).sum() * (known + (len(rows) - 1) / 2)
        return float(wrong_pairs + chances.sum())

    def _alone(self, row: int, group: int) -> Question:
        partner, chance = int(self.found.partners[row]), float(self.found.partner_chances[row])
        if chance >= _LEAST_CHANCE and partner < self.items:
            return self._together([row], partner, chance)
        if chance >= _LEAST_CHANCE and len(self.loose[partner]) == 1:
            return self._together([row, *self.loose[partner]], group, chance)
        path = self.paths[row]
        return Question(
            text="No other photo was matched with this one. Is it a product of its own?",
            pictures=[Picture(path=path)],
            options=[labelling("A product of its own", [path], self.names[group]), excluding(path)],
            typed=Correction(CONFIRM, path),
            about=[path],
        )

    def _together(self, rows: Sequence[int], group: int, chance: float) -> Question:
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
            confidence=chance if is_pair else None,
            about=paths,
        )
