"""What classifying proposes: a class for each unlabelled image, and classes that look wrong."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pipeline_alex.dataset.corrections import (
    CONFIRM,
    DIFFER,
    SAMPLE,
    Correction,
    refusals,
    spelling,
)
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
from pipeline_alex.scoring.doubting import LEAST_DOUBT, fault_chances
from pipeline_alex.tasks.classify.answers import ClassifyAnswers, ClassifyCalibration
from pipeline_alex.tasks.classify.doubts import FEWEST, find_doubts
from pipeline_alex.tasks.classify.guessing import fit_on_guesses
from pipeline_alex.tasks.parts import Solution
from pipeline_alex.tasks.proposing import Evidence, Pool
from pipeline_alex.tasks.questions import doubt, excluding, labelling

_OFFERED = 7  # classes. Any other is typed.
_SURE, _AT_ONCE = 0.95, 12  # photos that are this sure are shown so many at a time


class ClassifyProposer:
    likes_grids = False

    def fit(self, pool: Pool) -> tuple[Solution, ClassifyCalibration]:
        return fit_on_guesses(pool), ClassifyCalibration(temperature=1.0)

    def propose(self, evidence: Evidence) -> Proposals:
        found = Proposals(names=evidence.data.names)
        if len(evidence.data.unlabelled):
            guesses = _Guesses(evidence)
            found.rows += guesses.proposals()
            found.unlabelled += guesses.questions()
            found.sample += (guesses.which(row, SAMPLE) for row in evidence.drawn)
        if np.sum(np.bincount(evidence.judged.labels) >= FEWEST) > 1:
            _add_doubts(evidence, found)
        return found


class _Guesses:
    def __init__(self, evidence: Evidence) -> None:
        data, self.drawn = evidence.data, evidence.drawn
        self.paths, self.names = data.unlabelled.paths, data.names
        logits = (
            evidence.outputs(data.unlabelled) / ClassifyAnswers(evidence.calibration).temperature
        )
        rows, classes = (
            {spelling(name): n for n, name in enumerate(s)} for s in (self.paths, self.names)
        )
        self.refused = set()
        for path, name in refusals(evidence.answers):
            if path in rows and name in classes:
                logits[rows[path], classes[name]] = logits[rows[path]].min() - 100
                self.refused.add(rows[path])
        best = logits.topk(min(_OFFERED, len(self.names)))
        self.classes = best.indices.numpy()
        self.chances = logits.softmax(dim=1).amax(dim=1).numpy()
        self.margins = (best.values[:, 0] - best.values[:, 1]).numpy()

    def proposals(self) -> Iterator[Proposal]:
        for row in np.argsort(-self.margins, kind="stable"):
            name = self.names[self.classes[row, 0]]
            yield Proposal(self.paths[row], name, float(self.chances[row]), UNLABELLED)

    def questions(self) -> Iterator[Question]:
        """The closest calls teach most. The sure ones teach least, and come last, in lots."""
        order = np.argsort(self.margins, kind="stable")
        order = order[~np.isin(order, self.drawn)]
        is_sure = (self.chances[order] >= _SURE) & ~np.isin(order, list(self.refused))
        yield from (self.which(row, CONFIRM) for row in order[~is_sure][:MOST_QUESTIONS])
        lots: dict[str, list[int]] = defaultdict(list)
        for row in order[is_sure][: MOST_QUESTIONS * _AT_ONCE]:
            (lot := lots[name := self.names[self.classes[row, 0]]]).append(row)
            if len(lot) == _AT_ONCE:
                yield self._lot(lots.pop(name), name)
        yield from (self._lot(lot, name) for name, lot in lots.items())

    def which(self, row: int, action: str) -> Question:
        path, names = self.paths[row], [self.names[number] for number in self.classes[row]]
        return Question(
            text="Which class is this?",
            pictures=[Picture(path=path)],
            options=[*(labelling(name, [path], name, action) for name in names), excluding(path)],
            confidence=float(self.chances[row]),
            typed=Correction(action, path),
            about=[path],
        )

    def _lot(self, rows: list[int], name: str) -> Question:
        if len(rows) == 1:
            return self.which(rows[0], CONFIRM)
        paths = [self.paths[row] for row in rows]
        return Question(
            text=f"Are these all {name}?",
            pictures=[Picture(path=path, removable=True) for path in paths],
            options=[
                labelling("Yes", paths, name),
                Option(text="None is", rows=[Correction(DIFFER, path, name) for path in paths]),
            ],
            about=paths,
        )


def _add_doubts(evidence: Evidence, found: Proposals) -> None:
    judged, names = evidence.judged, evidence.data.names
    ratios, betters = find_doubts(judged.features, judged.labels, len(names))
    chances, order = fault_chances(ratios), np.argsort(-ratios, kind="stable")
    typical = {judged.labels[row]: judged.paths[row] for row in order}
    for row in order[(chances[order] >= LEAST_DOUBT) & ~judged.settled[order]]:
        path, label, better = judged.paths[row], judged.labels[row], betters[row]
        found.rows.append(Proposal(path, names[better], float(chances[row]), DOUBTFUL))
        if len(found.doubts) < MOST_QUESTIONS:
            beside = [
                Picture(path=typical[n], caption=names[n]) for n in (label, better) if n in typical
            ]
            found.doubts.append(doubt(path, names[label], names[better], chances[row], beside))
