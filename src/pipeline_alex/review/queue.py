"""The review queue: one run's questions in the order of asking. `propose` writes it."""

from collections.abc import Iterator, Sequence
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
_LIKELY = 0.3  # a label issue with a lower probability is asked after the unlabelled images


class ReviewQueue(Record):
    format: int
    questions: list[Question]
    names: list[str]
    answers: list[Correction]  # that the run knew of
    labels: dict[str, str] = {}  # that the pictures had then, by path  # noqa: RUF012

    @classmethod
    def of(
        cls, proposals: Proposals, audit: Audit, data: Packed, answers: list[Correction]
    ) -> "ReviewQueue":
        questions = _in_order(proposals, audit.copies)
        shown = {picture.path for question in questions for picture in question.pictures}
        labels = {
            path: data.names[label]
            for split in data.splits
            for path, label in zip(split.paths, split.labels.tolist(), strict=True)
            if path in shown
        }
        return cls(
            format=_FORMAT,
            questions=questions,
            names=proposals.names,
            answers=answers,
            labels=labels,
        )

    @classmethod
    def read(cls, folder: Path) -> "ReviewQueue":
        path = folder / QUESTIONS
        stored = read_json(path)
        if not isinstance(stored, dict):
            raise PipelineError(
                f"{path} is missing, so there is nothing to ask yet. Run `pipeline-alex propose`."
            )
        check_format(path, stored.get("format"), _FORMAT)
        return cls.from_stored(stored, path)


def _in_order(proposals: Proposals, duplicates: Sequence[Copies]) -> list[Question]:
    """Unlabelled images alternate with likely label issues. The random sample runs throughout."""
    issues = sorted(proposals.doubts + proposals.merges, key=lambda q: -(q.confidence or 0))
    likely = [question for question in issues if (question.confidence or 0) >= _LIKELY]
    unlikely = issues[len(likely) : MOST_QUESTIONS]
    conflicting = [_about_duplicates(p) for p in duplicates if p.labels[0] != p.labels[1]]
    harmless = [_about_duplicates(p) for p in duplicates if p.labels[0] == p.labels[1]]
    urgent = _interleaved(proposals.unlabelled[:MOST_QUESTIONS], conflicting + likely, every=2)
    return list(_interleaved([*urgent, *unlikely, *harmless], proposals.sample, every=SAMPLE_EVERY))


def _interleaved(main: list[Question], extra: list[Question], every: int) -> Iterator[Question]:
    """One question in `every` comes from `extra`, until either list runs out."""
    step = every - 1
    for number, question in enumerate(extra):
        yield from main[number * step : (number + 1) * step]
        yield question
    yield from main[len(extra) * step :]


def _about_duplicates(pair: Copies) -> Question:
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
