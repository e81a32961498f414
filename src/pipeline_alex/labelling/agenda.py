"""The questions of one run, in the order of asking, as `propose` leaves them for `review`."""

from collections.abc import Iterator
from pathlib import Path

from pipeline_alex.dataset.corrections import CONFIRM, Correction
from pipeline_alex.dataset.proposals import (
    MOST_QUESTIONS,
    SAMPLE_EVERY,
    Option,
    Picture,
    Proposals,
    Question,
)
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json
from pipeline_alex.packing.audit import Audit, Copies
from pipeline_alex.packing.packed import Packed
from pipeline_alex.records import Record
from pipeline_alex.tasks.questions import excluding

QUESTIONS = "questions.json"
_FORMAT = 1
_LIKELY = 0.3  # a doubt under this waits until the unlabelled images have had their turn


class Agenda(Record):
    format: int
    questions: list[Question]
    names: list[str]
    answers: list[Correction]  # that the run knew of
    labels: dict[str, str] = {}  # that the pictures had then, by path  # noqa: RUF012

    @classmethod
    def of(cls, found: Proposals, audit: Audit, data: Packed) -> "Agenda":
        doubts = sorted(found.doubts + found.merges, key=lambda one: -(one.confidence or 0))
        likely = [question for question in doubts if (question.confidence or 0) >= _LIKELY]
        clashes = [_copies(pair) for pair in audit.copies if pair.labels[0] != pair.labels[1]]
        others = [_copies(pair) for pair in audit.copies if pair.labels[0] == pair.labels[1]]
        first = _mixed(found.unlabelled[:MOST_QUESTIONS], clashes + likely, 2)
        chosen = [*first, *doubts[len(likely) : MOST_QUESTIONS], *others]
        questions = list(_mixed(chosen, found.sample, SAMPLE_EVERY))
        shown = {picture.path for question in questions for picture in question.pictures}
        labels = {
            path: data.names[label]
            for split in data.splits
            for path, label in zip(split.paths, split.labels.tolist(), strict=True)
            if path in shown
        }
        answers = list(audit.answers)
        return cls(
            format=_FORMAT, questions=questions, names=found.names, answers=answers, labels=labels
        )

    @classmethod
    def read(cls, folder: Path) -> "Agenda":
        if not isinstance(stored := read_json(path := folder / QUESTIONS), dict):
            raise PipelineError(
                f"{path} is missing, so there is nothing to ask yet. Run `pipeline-alex propose`."
            )
        check_format(path, stored.get("format"), _FORMAT)
        return cls.from_stored(stored, path)


def _mixed(most: list[Question], some: list[Question], every: int) -> Iterator[Question]:
    """One of `some` in `every`, until either runs out."""
    step = every - 1
    for number, question in enumerate(some):
        yield from most[number * step : (number + 1) * step]
        yield question
    yield from most[len(some) * step :]


def _copies(pair: Copies) -> Question:
    paths, labels = pair.paths, pair.labels
    both = [Correction(CONFIRM, *own) for own in zip(paths, labels, strict=True)]
    keep = [
        Option(text=f"Keep only the {side}", rows=[kept, *excluding(other).rows])
        for side, kept, other in zip(("first", "second"), both, paths[::-1], strict=True)
    ]
    kind = "copies" if pair.exact else "nearly the same photo"
    filed = "" if labels[0] == labels[1] else ", filed under two labels"
    return Question(
        text=f"These are {kind}{filed}. Which stays?",
        pictures=[Picture(path=p, caption=label) for p, label in zip(paths, labels, strict=True)],
        options=keep if pair.exact else [*keep, Option(text="Keep both", rows=both)],
        about=list(paths),
    )
