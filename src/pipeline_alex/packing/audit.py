"""What is wrong with the data, in a form for the terminal and the report."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.dataset.entry import SPLITS, Entry
from pipeline_alex.dataset.index import Index, set_aside_summary
from pipeline_alex.dataset.other_columns import columns_of
from pipeline_alex.dataset.proposals import MOST_QUESTIONS
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, digest, read_json
from pipeline_alex.records import Record
from pipeline_alex.text import counted

AUDIT = "audit.json"
SET_ASIDE = "other files set aside"
_FORMAT = 1
_EXAMPLES = 200


class Auditing(Protocol):
    """What a task says about its labels."""

    def names_in(self, label: str) -> list[str]:
        """The items, classes or tags that it gives an image."""

    def label_findings(
        self, sizes: Mapping[str, int], splits: Mapping[str, set[str]]
    ) -> dict[str, list[str]]:
        """The cases under each title, from each label's number of images and its splits."""


class Finding(Record):
    title: str
    count: int
    examples: list[str]


class Count(Record):
    images: int
    labels: int


class Copies(Record):
    paths: tuple[str, str]
    labels: tuple[str, str]
    exact: bool


class Audit(Record):
    format: int
    layout: str
    notes: list[str]
    counts: dict[str, Count]  # by split
    set_aside: str
    findings: list[Finding]
    columns: str = ""  # a hash of the other columns, so that the report follows an edit of them
    # What `propose` and the report rest on, and training does not:
    unlabelled: str = ""  # a hash of those images
    answers: tuple[Correction, ...] = ()
    copies: tuple[Copies, ...] = ()  # the duplicates that a person should settle

    @classmethod
    def read(cls, folder: Path) -> "Audit":
        stored = read_json(folder / AUDIT) or {"format": _FORMAT}
        check_format(folder / AUDIT, stored["format"], _FORMAT)
        return cls.from_stored(stored, folder / AUDIT)

    def count_line(self, noun: str) -> str:
        return "; ".join(
            f"{split} {counted(count.images, 'image')} of {counted(count.labels, noun)}"
            for split, count in self.counts.items()
        )


def mark_leaks(near: list[tuple[Entry, Entry]]) -> None:
    """Keep a near duplicate of a training image out of the scores."""
    for pair in near:
        for seen, copy in (pair, pair[::-1]):
            if seen.split == "train" and copy.split != "train" and copy.scored:
                copy.scored, copy.reason = False, f"near duplicate of {seen.path} in train"


def check_scored(entries: list[Entry], excused: list[str]) -> None:
    scored = {*excused, *(entry.split for entry in entries if entry.scored)}
    if lacking := [split for split in SPLITS if split not in scored]:
        raise PipelineError(
            f"every image in {lacking[0]} is a near duplicate of a training image, so there is "
            "nothing to score. Add other images, or set pack.near_duplicates to false."
        )


def audit(index: Index, near: list[tuple[Entry, Entry]], task: Auditing) -> Audit:
    entries = index.entries
    used = [entry for entry in entries if entry.used]
    copies = [entry for entry in entries if entry.status == "duplicate"]
    copied = {entry.content for entry in copies}
    kept = {entry.content: entry for entry in used if entry.content in copied}
    exact = [(kept[entry.content], entry) for entry in copies if entry.content in kept]
    sizes = Counter(entry.label for entry in used)
    splits_of = defaultdict(set)
    for entry in used:
        splits_of[entry.label].add(entry.split)

    def pairs(found: list[tuple[Entry, Entry]]) -> list[str]:
        return [
            f"{a.path} ({a.label}, {a.split}) = {b.path} ({b.label}, {b.split})" for a, b in found
        ]

    both = exact + near
    unsettled = [(a, b) for a, b in exact if a.label != b.label] + near
    unsettled = [(a, b) for a, b in unsettled if not (a.source and b.source and b.used)]
    unsettled.sort(key=lambda pair: pair[0].label == pair[1].label)
    findings = {
        "exact duplicates, stored once": pairs(exact),
        "near duplicates": pairs(near),
        "copies of a training image in val or test, kept out of the scores": pairs(
            [(a, b) for a, b in both if (a.split == "train") != (b.split == "train")]
        ),
        "one image under two labels": pairs([(a, b) for a, b in both if a.label != b.label]),
    }
    findings |= task.label_findings(sizes, splits_of)
    aside = [entry for entry in entries if not entry.used and entry.status != "duplicate"]
    aside = [entry for entry in aside if not entry.is_unlabelled]
    aside.sort(key=lambda entry: entry.status == "ignored")
    findings[SET_ASIDE] = [f"{entry.path}: {entry.reason}" for entry in aside]
    images = Counter(entry.split for entry in used)
    names = {(s, n) for label in splits_of for n in task.names_in(label) for s in splits_of[label]}
    labels = Counter(split for split, _ in names)
    return Audit(
        format=_FORMAT,
        layout=index.layout,
        notes=index.notes,
        counts={split: Count(images=images[split], labels=labels[split]) for split in SPLITS},
        set_aside=set_aside_summary(entries),
        findings=[
            Finding(title=title, count=len(cases), examples=cases[:_EXAMPLES])
            for title, cases in findings.items()
            if cases
        ],
        columns=digest(columns) if (columns := columns_of(used)) else "",
        answers=tuple(index.answers),
        copies=tuple(
            Copies(paths=(a.path, b.path), labels=(a.label, b.label), exact=not b.used)
            for a, b in unsettled[:MOST_QUESTIONS]
        ),
    )
