"""What every review does with an answer: store it once, and take it back whole."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline_alex.dataset.corrections import Correction, read_corrections, spelling
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.pins import (
    CORRECTIONS_LOCK,
    Pin,
    holding_corrections,
    read_pins,
    write_pins,
)
from pipeline_alex.dataset.proposals import Question
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.records import Record
from pipeline_alex.review.answer_file import AnswerFile
from pipeline_alex.review.journal import Answer, Journal
from pipeline_alex.workspace import Project


class AlreadyAnswered(PipelineError):
    """The question has another answer, or it is no longer true of the data."""

    def __init__(self) -> None:
        super().__init__(
            "that question already has another answer, or its photos or labels have changed. "
            "Nothing was added."
        )


class CannotUndo(PipelineError):
    """And no later try can."""


class NewProduct(Record):
    name: str
    sku: str = ""


class Reply(Record):
    """What a person chose: an option, unless they typed a label, or gave a product."""

    option: int = 0
    typed: str | None = None
    product: str | None = None  # its label
    new_product: NewProduct | None = None
    taken_out: list[int] = []  # noqa: RUF012
    colours: dict[int, str] = {}  # by picture  # noqa: RUF012


@dataclass(frozen=True)
class Shown:
    """A photo that the page may fetch."""

    root: Path
    entry: Entry

    @property
    def key(self) -> str:
        return digest([self.entry.path, self.entry.content])


@dataclass(frozen=True)
class Suggestion:
    label: str
    name: str = ""
    photo: Shown | None = None


@dataclass(frozen=True)
class Asked:
    key: str
    question: Question
    photos: list[Shown]  # of its pictures
    products: Sequence[Suggestion] = ()  # to file its photos under, the likeliest first
    note: str = ""


@dataclass(frozen=True)
class Remaining:
    done: int
    total: int
    next: list[Asked]
    summary: str  # for when nothing is left
    colours: Sequence[str] = ()  # to suggest


class Session(ABC):
    def __init__(self, project: Project) -> None:
        self.project = project
        self._file = AnswerFile(project.path(project.config.index.corrections))
        self._pins, self._journal = project.root / CORRECTIONS_LOCK, Journal(project.scratch)

    @abstractmethod
    def remaining(self, skipped: Collection[str], first: str | None) -> Remaining:
        """The next few questions. They begin with `first`, if that is still open."""

    @abstractmethod
    def suggestions(self, key: str, text: str) -> list[Suggestion]:
        """The labels that a person who has typed this far may mean."""

    @abstractmethod
    def _can_ask(self, key: str) -> bool:
        """Whether the question could be shown, if it had no answer."""

    @abstractmethod
    def _rows_for(self, key: str, reply: Reply) -> tuple[list[Correction], list[Pin]]:
        """Raises `AlreadyAnswered` unless the question is open."""

    def answer(self, key: str, option: int = 0, **chosen: Any) -> Answer:
        """Takes the fields of `Reply`. A reply that is sent twice is one answer."""
        reply = Reply(option=option, **chosen)
        same = key, digest(reply.stored())
        with holding_corrections(self.project.scratch):
            for answer in self._journal.answers():
                if (answer.key, answer.reply) == same and self._is_stored(answer):
                    return answer
            rows, pins = self._rows_for(key, reply)
            rows = [Correction(*map(spelling, row)) for row in rows]
            answer = self._journal.add(*same, rows)  # first, so that no stored answer lacks an id
            self._file.add(rows)
            write_pins(self._pins, read_pins(self._pins) + pins)
        return answer

    def undo(self, answer_id: str) -> str:
        """Returns the key of the question that is open again. No answer goes without that."""
        with holding_corrections(self.project.scratch):
            answer = next((one for one in self._journal.answers() if one.id == answer_id), None)
            if answer is None or not self._is_stored(answer):
                raise CannotUndo("that answer has already been undone or edited elsewhere.")
            if not self._can_ask(answer.key):
                raise CannotUndo(
                    "that question can no longer be shown, so its answer stays. To change it, "
                    f"edit the rows about {answer.rows[0].target} in {self._file.path}."
                )
            self._file.remove(answer.rows)
            pins = read_pins(self._pins)
            newest = {pin.row: number for number, pin in enumerate(pins)}
            gone = {newest.get(row) for row in answer.rows}
            write_pins(self._pins, [pin for number, pin in enumerate(pins) if number not in gone])
            self._journal.remove(answer)
            for row in answer.rows:
                self.project.filed.discard(row.target)
        return answer.key

    def _rows(self) -> list[Correction]:
        return [row for row, _ in read_corrections(self._file.path)]

    def _is_stored(self, answer: Answer) -> bool:
        return Counter(answer.rows) <= Counter(self._rows())


def kept_in(question: Question, taken_out: Collection[int]) -> list[str]:
    """The paths that a question is about, less those of the pictures that were taken out."""
    removable = {n: one.path for n, one in enumerate(question.pictures) if one.removable}
    if not set(taken_out) <= removable.keys():
        raise PipelineError("the question has no such picture. Reload the page.")
    out = {removable[number] for number in taken_out}
    return [path for path in question.about if path not in out]
