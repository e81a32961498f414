"""Which questions are open, and answering them. The corrections are the only state."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from pipeline_alex.dataset.corrections import (
    CHECK,
    CONFIRM,
    DIFFER,
    EXCLUDE,
    RELABEL,
    Correction,
    read_corrections,
    spelling,
)
from pipeline_alex.dataset.entry import Entry, load_entries
from pipeline_alex.dataset.index import ENTRIES
from pipeline_alex.dataset.pins import (
    CORRECTIONS_LOCK,
    Pin,
    PinnedFile,
    PinnedPhoto,
    holding_corrections,
    match_pins,
    read_pins,
    write_pins,
)
from pipeline_alex.dataset.proposals import Question
from pipeline_alex.dataset.scan import images_root
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.review.answer_file import AnswerFile
from pipeline_alex.review.queue import QUESTIONS, ReviewQueue
from pipeline_alex.workspace import Project

_LONGEST_NAME = 200


class AlreadyAnswered(PipelineError):
    """The question was answered elsewhere, or a new run has replaced it."""


@dataclass(frozen=True)
class ReviewRound:
    """The review queue of one run of `propose`, with the images that it shows."""

    stamp: object
    queue: ReviewQueue
    questions: dict[str, Question]  # by key
    entries: dict[str, Entry]  # of their pictures, by path
    pictures: dict[str, Entry]  # the same, by key

    @cached_property
    def labels(self) -> dict[str, str]:
        return {path: spelling(entry.label) for path, entry in self.as_spelt.items()}

    @cached_property
    def as_spelt(self) -> dict[str, Entry]:
        """The entries, by their paths as the corrections spell them."""
        return {spelling(path): entry for path, entry in self.entries.items()}

    def shows(self, pinned: PinnedPhoto) -> bool:
        """False if the questions have another photo at its path."""
        entry = self.entries.get(pinned.file.path)
        return entry is None or entry.photo == pinned.photo


def picture_key(entry: Entry) -> str:
    return digest([entry.path, entry.content])


class Review:
    def __init__(self, project: Project) -> None:
        self.project, self.root = project, images_root(project.images)
        corrections = project.path(project.config.index.corrections)
        self._file = AnswerFile(corrections)
        self._pins = project.root / CORRECTIONS_LOCK
        self._run = self._load()
        if not project.has_images:
            raise PipelineError(
                f"review shows the raw images, and there are none at {project.images}. "
                "Put them there, or mount their disk."
            )

    @property
    def run(self) -> ReviewRound:
        """The newest, so that the page can stay open while the pipeline runs again."""
        if self._run.stamp != self._stamp():
            self._run = self._load()
        return self._run

    def open_questions(self, run: ReviewRound) -> dict[str, Question]:
        """Those that no new row has settled, whoever wrote it."""
        new_rows = defaultdict(list)
        for row in Counter(self._rows_today(run)) - Counter(run.queue.answers):
            is_applied = row.action == RELABEL and row.value == run.labels.get(row.target)
            if not is_applied:
                new_rows[row.target].append(row)
        return {
            key: question
            for key, question in run.questions.items()
            if not any(
                _settles(row, question)
                for about in question.about
                for row in new_rows.get(spelling(about), ())
            )
        }

    def answer(
        self, key: str, option: int = 0, taken_out: Collection[int] = (), typed: str | None = None
    ) -> list[Correction]:
        """Store an option, without some of the pictures, or a typed name. Returns the new rows."""
        with holding_corrections(self.project.scratch):
            run = self.run
            question = self.open_questions(run).get(key)
            if question is None:
                raise AlreadyAnswered(
                    "that question has been settled elsewhere, or its data has changed, so this "
                    "answer is not kept."
                )
            if typed is None:
                rows = _chosen(question, option, taken_out)
            else:
                rows = [_typed(question, typed, run.queue.names)]
            rows = [Correction(*map(spelling, row)) for row in rows]
            self._file.add(rows)
            write_pins(self._pins, read_pins(self._pins) + [_pin(row, run) for row in rows])
        return rows

    def undo(self, rows: list[Correction]) -> None:
        with holding_corrections(self.project.scratch):
            self._file.remove(rows)
            pins = read_pins(self._pins)
            newest = {pin.row: number for number, pin in enumerate(pins)}
            gone = {newest.get(row) for row in rows}
            write_pins(self._pins, [pin for number, pin in enumerate(pins) if number not in gone])

    def _rows_today(self, run: ReviewRound) -> Iterator[Correction]:
        """The corrections with today's paths and labels, less those about a replaced photo."""
        rows = [row for row, _ in read_corrections(self._file.path)]
        pins, _ = match_pins(rows, read_pins(self._pins))
        for row, pin in zip(rows, pins, strict=True):
            if pin is None or pin.is_deleted:
                yield row
            elif pin.today and all(map(run.shows, pin.photos.values())):
                yield pin.today

    def _stamp(self) -> object:
        results = self.project.results
        return stamp(results("propose") / QUESTIONS), stamp(results("index") / ENTRIES)

    def _load(self) -> ReviewRound:
        folder = self.project.results("propose")
        stamps, queue = self._stamp(), ReviewQueue.read(folder)
        shown = {picture.path for question in queue.questions for picture in question.pictures}
        entries = load_entries(self.project.results("index") / ENTRIES)
        by_path = {entry.path: entry for entry in entries if entry.path in shown}
        gone = set(queue.names) - {entry.label for entry in entries}
        if self.project.task.label_kind != "item":  # a class or a tag can be named with no image
            gone &= set(queue.labels.values())

        def still_holds(question: Question) -> bool:
            """`index` may have run since `propose`, and an old label would now mean another."""
            paths = [picture.path for picture in question.pictures]
            cells = {cell for option in question.options for row in option.rows for cell in row[1:]}
            return gone.isdisjoint(cells) and all(
                path in by_path and queue.labels.get(path) in (None, by_path[path].packed_label)
                for path in paths
            )

        questions = {}
        for question in filter(still_holds, queue.questions):
            # A photo that takes another's path makes it another question.
            photos = [by_path[picture.path].photo for picture in question.pictures]
            questions[digest([question.stored(), photos])] = question
        return ReviewRound(
            stamps, queue, questions, by_path, {picture_key(e): e for e in by_path.values()}
        )


def _pin(row: Correction, run: ReviewRound) -> Pin:
    """The very photos that were shown, whatever happens to their paths before the next run."""
    cells = (row.target, row.value) if row.action == DIFFER else (row.target,)
    shown = {cell: run.as_spelt[cell] for cell in cells if cell in run.as_spelt}
    photos = {
        cell: PinnedPhoto(photo=e.photo, file=PinnedFile(path=e.path)) for cell, e in shown.items()
    }
    return Pin(row=row, photos=photos, today=row, is_new=True)


def _settles(row: Correction, question: Question) -> bool:
    """Whether this row, about one of the question's images or labels, answers it."""
    if row.action == EXCLUDE:
        return True
    is_check = question.options[0].rows[0].action == CHECK
    fits = row.action == RELABEL or row.value.startswith(spelling(question.prefix))
    return fits and is_check == (row.action == CHECK)


def _chosen(question: Question, option: int, taken_out: Collection[int]) -> list[Correction]:
    removable = {
        n: picture.path for n, picture in enumerate(question.pictures) if picture.removable
    }
    if not (0 <= option < len(question.options) and set(taken_out) <= removable.keys()):
        raise PipelineError("the question has no such option or picture. Reload the page.")
    out, rows = {removable[number] for number in taken_out}, question.options[option].rows
    if all(row.action == CONFIRM and row.target in out for row in rows):
        raise PipelineError("every photo is taken out. Put one back, or choose the other answer.")
    return [
        r._replace(action=DIFFER) if r.action == CONFIRM and r.target in out else r for r in rows
    ]


def _typed(question: Question, typed: str, names: list[str]) -> Correction:
    """A name that differs from a known one only in case is that one."""
    typed = spelling(typed)
    if not (question.typed and 0 < len(typed) <= _LONGEST_NAME and typed.isprintable()):
        raise PipelineError(f"type a name of 1 to {_LONGEST_NAME} characters, on one line.")
    start = question.typed.value
    typed = typed.removeprefix(start)
    alike = [name for name in names if name.casefold() == typed.casefold()]
    return question.typed._replace(value=start + (alike[0] if len(alike) == 1 else typed))
