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
from pipeline_alex.tasks.classify.label_issues import MIN_CLASS_IMAGES, find_label_issues
from pipeline_alex.tasks.classify.predictor import ClassifyPredictor
from pipeline_alex.tasks.label_noise import MIN_ISSUE_PROBABILITY, issue_probabilities
from pipeline_alex.tasks.proposing import ProposalInputs
from pipeline_alex.tasks.questions import excluding, label_issue_question, labelling

_OFFERED = 7  # classes. Any other is typed.
_SURE, _AT_ONCE = 0.95, 12  # photos that are this sure are shown so many at a time


class ClassifyProposer:
    def propose(self, inputs: ProposalInputs) -> Proposals:
        found = Proposals(names=inputs.data.names)
        if len(inputs.data.unlabelled):
            predictions = _Predictions(inputs)
            found.rows += predictions.proposals()
            found.unlabelled += predictions.questions()
            found.sample += (predictions.which(row, SAMPLE) for row in inputs.drawn)
        if np.sum(np.bincount(inputs.labelled.labels) >= MIN_CLASS_IMAGES) > 1:
            _add_label_issues(inputs, found)
        return found


class _Predictions:
    def __init__(self, inputs: ProposalInputs) -> None:
        data, self.drawn = inputs.data, inputs.drawn
        self.paths, self.names = data.unlabelled.paths, data.names
        logits = inputs.outputs(data.unlabelled) / ClassifyPredictor(inputs.calibration).temperature
        rows, classes = (
            {spelling(name): n for n, name in enumerate(s)} for s in (self.paths, self.names)
        )
        self.refused, self.is_outside = set(), inputs.is_outside_classes
        for path, name in refusals(inputs.answers):
            if path in rows and name in classes:
                logits[rows[path], classes[name]] = logits[rows[path]].min() - 100
                self.refused.add(rows[path])
        best = logits.topk(min(_OFFERED, len(self.names)))
        self.classes = best.indices.numpy()
        self.probabilities = logits.softmax(dim=1).amax(dim=1).numpy()
        self.margins = (best.values[:, 0] - best.values[:, 1]).numpy()

    def proposals(self) -> Iterator[Proposal]:
        order = np.argsort(-self.margins, kind="stable")
        for row in order[~self.is_outside[order]]:
            name = self.names[self.classes[row, 0]]
            yield Proposal(self.paths[row], name, float(self.probabilities[row]), UNLABELLED)

    def questions(self) -> Iterator[Question]:
        """The closest calls teach most. The sure ones teach least, and come last, in lots."""
        order = np.argsort(self.margins, kind="stable")
        order = order[~np.isin(order, self.drawn)]
        is_sure = (self.probabilities[order] >= _SURE) & ~np.isin(order, list(self.refused))
        is_sure &= ~self.is_outside[order]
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
            confidence=None if self.is_outside[row] else float(self.probabilities[row]),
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


def _add_label_issues(inputs: ProposalInputs, found: Proposals) -> None:
    labelled, names = inputs.labelled, inputs.data.names
    ratios, betters = find_label_issues(labelled.features, labelled.labels, len(names))
    probabilities, order = issue_probabilities(ratios), np.argsort(-ratios, kind="stable")
    typical = {labelled.labels[row]: labelled.paths[row] for row in order}
    for row in order[(probabilities[order] >= MIN_ISSUE_PROBABILITY) & ~labelled.settled[order]]:
        path, label, better = labelled.paths[row], labelled.labels[row], betters[row]
        sure = float(probabilities[row])
        found.rows.append(Proposal(path, names[better], sure, DOUBTFUL, present=names[label]))
        if len(found.doubts) < MOST_QUESTIONS:
            beside = [
                Picture(path=typical[n], caption=names[n]) for n in (label, better) if n in typical
            ]
            question = label_issue_question(path, names[label], names[better], sure, beside)
            if labelled.is_test[row]:  # excluding it would take a mistake out of the score
                options = [option for option in question.options if option != excluding(path)]
                question = question.replace(options=options)
            found.doubts.append(question)
