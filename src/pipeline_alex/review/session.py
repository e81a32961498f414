"""The review of what `propose` asks. The corrections alone say which questions are open."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from pipeline_alex.dataset.corrections import (
    ASSIGN,
    CHECK,
    COLOUR,
    CONFIRM,
    DIFFER,
    EXCLUDE,
    KEEP,
    NAME,
    RELABEL,
    SAMPLE,
    Correction,
    spelling,
)
from pipeline_alex.dataset.entry import Entry, load_entries
from pipeline_alex.dataset.index import ENTRIES
from pipeline_alex.dataset.pins import Pin, PinnedFile, PinnedPhoto, match_pins, read_pins
from pipeline_alex.dataset.proposals import Question
from pipeline_alex.dataset.scan import images_root
from pipeline_alex.dataset.tags import column_of
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.review.answering import (
    AlreadyAnswered,
    Asked,
    Remaining,
    Reply,
    Session,
    Shown,
    Suggestion,
    kept_in,
)
from pipeline_alex.review.queue import QUESTIONS, ReviewQueue
from pipeline_alex.review.typed import (
    best_matches,
    checked_name,
    known_spelling,
    searchable,
    typed_tags,
)
from pipeline_alex.workspace import Project

_AHEAD = 4  # questions in one reply, so that the page can preload their pictures
_RUNS_KEPT = 4  # whose questions can still be answered, since one may be on a screen
_SUGGESTED = 50
_SUMMARY = (
    "Every answer is saved. Run snakemake --cores 8 to learn from them, and there may be new "
    "questions."
)

RowsByTarget = dict[str, list[Correction]]


@dataclass(frozen=True)
class ReviewRound:
    """The questions of one run of `propose` that still hold, with the images that they show."""

    queue: ReviewQueue
    questions: dict[str, Question]  # by key
    entries: dict[str, Entry]  # of their pictures, by path

    @classmethod
    def of(cls, queue: ReviewQueue, entries: Sequence[Entry], label_kind: str) -> "ReviewRound":
        shown = {picture.path for question in queue.questions for picture in question.pictures}
        by_path = {entry.path: entry for entry in entries if entry.path in shown}
        gone = set(queue.names) - {entry.label for entry in entries}
        if label_kind != "item":  # a class or a tag can be named with no image
            gone &= set(queue.labels.values())

        def still_holds(question: Question) -> bool:
            """`index` may have run since `propose`, and an old label would now mean another."""
            paths = [picture.path for picture in question.pictures]
            cells = {cell for option in question.options for row in option.rows for cell in row[1:]}
            return gone.isdisjoint(cells) and all(
                path in by_path and queue.labels.get(path) in (None, by_path[path].packed_label)
                for path in paths
            )

        def key_of(question: Question) -> str:
            """A question is the photos that it shows, and what each answer would store."""
            photos = [by_path[picture.path].photo for picture in question.pictures]
            return digest([photos, [option.rows for option in question.options]])

        return cls(queue, {key_of(q): q for q in filter(still_holds, queue.questions)}, by_path)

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


class Review(Session):
    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self.root = images_root(project.images)
        self._rounds: list[ReviewRound] = []  # the newest first
        self._loading = threading.Lock()
        self._load()
        if not project.has_images:
            raise PipelineError(
                f"review shows the raw images, and there are none at {project.images}. "
                "Put them there, or mount their disk."
            )

    @property
    def run(self) -> ReviewRound:
        """The newest, so that the page can stay open while the pipeline runs again."""
        with self._loading, suppress(PipelineError):  # a run may be replacing its files
            if self._loaded != self._stamp():
                self._load()
        return self._rounds[0]

    def open_questions(self, run: ReviewRound) -> dict[str, Question]:
        """Those that no new row has settled, whoever wrote it."""
        new_rows = self._new_rows(run)
        return {key: one for key, one in run.questions.items() if _is_open(one, new_rows)}

    def remaining(self, skipped: Collection[str], first: str | None) -> Remaining:
        run = self.run
        left = self.open_questions(run)
        keys = islice((key for key in left if key not in skipped and key != first), _AHEAD)
        asked = [self._asked(key, run) for key in keys]
        own = self._round_of(first) if first else None
        if first and own and _is_open(own.questions[first], self._new_rows(own)):
            asked.insert(0, self._asked(first, own))
        return Remaining(len(run.questions) - len(left), len(run.questions), asked, _SUMMARY)

    def suggestions(self, key: str, text: str) -> list[Suggestion]:
        if not (run := self._round_of(key)):
            return []
        earlier = ""
        if self.project.task.label_kind == "tag" and "," in text:
            earlier, _, text = text.rpartition(",")
            earlier += ", "
        found = best_matches(text, searchable(self._names(run.questions[key]), {}), _SUGGESTED)
        return [Suggestion(earlier + name) for name in found]

    def _can_ask(self, key: str) -> bool:
        return self._round_of(key) is not None

    def _rows_for(self, key: str, reply: Reply) -> tuple[list[Correction], list[Pin]]:
        if not (run := self._round_of(key)):
            raise AlreadyAnswered
        question, new_rows = run.questions[key], self._new_rows(run)
        if not _is_open(question, new_rows):
            raise AlreadyAnswered
        rows = _chosen(question, reply) if reply.typed is None else self._typed(question, reply)
        rows = [Correction(*map(spelling, row)) for row in rows]
        if question.is_spot_check and any(spelling(p.path) in new_rows for p in question.pictures):
            rows = [row for row in rows if row.action != CONFIRM]  # it overrules no answer
        return rows, [_pin(row, run) for row in rows]

    def _typed(self, question: Question, reply: Reply) -> list[Correction]:
        if not question.typed:
            raise PipelineError("the question takes no typed answer. Reload the page.")
        typed, known = checked_name(reply.typed or ""), self._names(question)
        if self.project.task.label_kind == "tag":
            row = question.typed._replace(value=typed_tags(typed, question.prefix, known))
            rows = [row._replace(target=path) for path in question.about]
            return _without_taken_out(rows, question, reply)
        return [question.typed._replace(value=known_spelling(typed, known))]

    def _names(self, question: Question) -> set[str]:
        """The labels, or the values of the question's column, with those typed since the run."""
        task, rows = self.project.task, self._rows()
        answers = {row.value for row in rows if row.action in (CONFIRM, SAMPLE, RELABEL)}
        names = self._given_names.union(*(task.names_in(task.amended("", a)) for a in answers))
        if task.label_kind != "tag":
            return names | set(self._rounds[0].queue.names)
        column = column_of(question.prefix)
        return {name.removeprefix(question.prefix) for name in names if column_of(name) == column}

    def _asked(self, key: str, run: ReviewRound) -> Asked:
        question = run.questions[key]
        photos = [Shown(self.root, run.entries[picture.path]) for picture in question.pictures]
        return Asked(key, question, photos)

    def _round_of(self, key: str) -> ReviewRound | None:
        return next((run for run in (self.run, *self._rounds) if key in run.questions), None)

    def _new_rows(self, run: ReviewRound) -> RowsByTarget:
        new_rows = defaultdict(list)
        for row in Counter(self._rows_today(run)) - Counter(run.queue.answers):
            is_applied = row.action == RELABEL and row.value == run.labels.get(row.target)
            if not is_applied and row.action not in (ASSIGN, NAME, COLOUR):  # those answer nothing
                new_rows[row.target].append(row)
        return dict(new_rows)

    def _rows_today(self, run: ReviewRound) -> Iterator[Correction]:
        """The corrections with today's paths and labels, less those about a replaced photo."""
        rows = self._rows()
        pins, _ = match_pins(rows, read_pins(self._pins))
        for row, pin in zip(rows, pins, strict=True):
            if pin is None or pin.is_deleted:
                yield row
            elif pin.today and all(map(run.shows, pin.photos.values())):
                yield pin.today

    def _stamp(self) -> object:
        results = self.project.results
        return stamp(results("propose") / QUESTIONS), stamp(results("index") / ENTRIES)

    def _load(self) -> None:
        task, stamps = self.project.task, self._stamp()
        newest = ReviewQueue.read(self.project.results("propose"))
        entries = load_entries(self.project.results("index") / ENTRIES)
        queues = [newest, *(run.queue for run in self._rounds if run.queue != newest)]
        self._rounds = [ReviewRound.of(q, entries, task.label_kind) for q in queues[:_RUNS_KEPT]]
        labels = {entry.label for entry in entries if entry.label}
        self._given_names = {name for label in labels for name in task.names_in(label)}
        self._loaded = stamps


def _pin(row: Correction, run: ReviewRound) -> Pin:
    """The very photos that were shown, whatever happens to their paths before the next run."""
    cells = (row.target, row.value) if row.action in (DIFFER, KEEP) else (row.target,)
    shown = {cell: run.as_spelt[cell] for cell in cells if cell in run.as_spelt}
    photos = {
        cell: PinnedPhoto(photo=e.photo, file=PinnedFile(path=e.path)) for cell, e in shown.items()
    }
    return Pin(row=row, photos=photos, today=row, is_new=True)


def _is_open(question: Question, new_rows: RowsByTarget) -> bool:
    about = (row for name in question.about for row in new_rows.get(spelling(name), ()))
    settling = {row for row in about if _settles(row, question)}
    # A spot check may have labelled some photos of a group, just as its question would.
    return not settling or (
        len(question.about) > 1
        and {row.action for row in question.options[0].rows} == {CONFIRM}
        and settling < {Correction(*map(spelling, row)) for row in question.options[0].rows}
    )


def _settles(row: Correction, question: Question) -> bool:
    """Whether this row, about one of the question's images or labels, answers it."""
    if row.action == EXCLUDE:
        return True
    if row.action == KEEP:
        is_asked = any(own.action == KEEP for option in question.options for own in option.rows)
        return is_asked and row.value in map(spelling, question.about)
    fits = row.action == RELABEL or row.value.startswith(spelling(question.prefix))
    return fits and question.is_spot_check == (row.action == CHECK)


def _chosen(question: Question, reply: Reply) -> list[Correction]:
    if not 0 <= reply.option < len(question.options):
        raise PipelineError("the question has no such option. Reload the page.")
    return _without_taken_out(question.options[reply.option].rows, question, reply)


def _without_taken_out(
    rows: list[Correction], question: Question, reply: Reply
) -> list[Correction]:
    out = set(question.about) - set(kept_in(question, reply.taken_out))
    if all(row.action == CONFIRM and row.target in out for row in rows):
        raise PipelineError("every photo is taken out. Put one back, or choose the other answer.")
    return [
        r._replace(action=DIFFER) if r.action == CONFIRM and r.target in out else r for r in rows
    ]
