"""The review queue: one run's questions in the order of asking. `propose` writes it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline_alex.dataset.corrections import KEEP, Correction, spelling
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
from pipeline_alex.tasks.questions import excluding, labelling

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
        questions = _in_order(proposals, *_about_copies(audit.copies, data, answers))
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


def _in_order(
    proposals: Proposals, conflicting: list[Question], harmless: list[Question]
) -> list[Question]:
    """Unlabelled images alternate with likely label issues. The random sample runs throughout."""
    issues = sorted(proposals.doubts + proposals.merges, key=lambda q: -(q.confidence or 0))
    likely = [question for question in issues if (question.confidence or 0) >= _LIKELY]
    unlikely = issues[len(likely) : MOST_QUESTIONS]
    urgent = _interleaved(proposals.unlabelled[:MOST_QUESTIONS], conflicting + likely, every=2)
    return list(_interleaved([*urgent, *unlikely, *harmless], proposals.sample, every=SAMPLE_EVERY))


def _interleaved(main: list[Question], extra: list[Question], every: int) -> Iterator[Question]:
    """One question in `every` comes from `extra`, until either list runs out."""
    step = every - 1
    for number, question in enumerate(extra):
        yield from main[number * step : (number + 1) * step]
        yield question
    yield from main[len(extra) * step :]


def _about_copies(
    pairs: Sequence[Copies], data: Packed, answers: list[Correction]
) -> tuple[list[Question], list[Question]]:
    """About those under two labels, and about those under one."""
    kept = {frozenset(row[1:]) for row in answers if row.action == KEEP}
    pairs = [pair for pair in pairs if frozenset(map(spelling, pair.paths)) not in kept]
    photos = defaultdict(list)
    for split in data.splits if pairs else ():
        for path, label in zip(split.paths, split.labels.tolist(), strict=True):
            photos[data.names[label]].append(path)
    conflicting, harmless = [], []
    for pair in pairs:
        if pair.labels[0] == pair.labels[1]:
            harmless.append(_which_stays(pair))
        elif data.task == "tag":  # whose labels are answered a column at a time
            conflicting.append(_which_stays(pair))
        else:
            conflicting.append(_which_label(pair, photos))
    return conflicting, harmless


def _which_stays(pair: Copies) -> Question:
    """No answer confirms a label, so that any doubt about one is still asked."""
    sides = ("first", "second")
    options = [
        Option(text=f"Keep only the {side}", rows=excluding(other).rows)
        for side, other in zip(sides, pair.paths[::-1], strict=True)
    ]
    if not pair.exact:
        options.append(Option(text="Keep both", rows=[Correction(KEEP, *pair.paths)]))
    kind = "copies" if pair.exact else "nearly the same photo"
    filed = "" if pair.labels[0] == pair.labels[1] else ", filed under two labels"
    return Question(
        text=f"The first two are {kind}{filed}. Which stays?",
        pictures=[
            Picture(path=path, caption=f"The {side}: {label}")
            for side, path, label in zip(sides, pair.paths, pair.labels, strict=True)
        ],
        options=options,
        about=list(pair.paths),
    )


def _which_label(pair: Copies, photos: dict[str, list[str]]) -> Question:
    """With other photos of both labels, since nothing in the copies tells which is right."""
    question = _which_stays(pair)
    beside = [
        Picture(path=path, caption=f"Also in {label}")
        for label in pair.labels
        for path in [other for other in photos[label][:4] if other not in pair.paths][:2]
    ]
    moves = [
        labelling(f"Keep both, in {label}", [other], label)
        for label, other in zip(pair.labels, pair.paths[::-1], strict=True)
    ]
    options = question.options if pair.exact else question.options + moves
    return question.replace(pictures=question.pictures + beside, options=options)
