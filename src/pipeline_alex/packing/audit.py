"""Duplicates, leaks and skipped files, in a form for the terminal and the report."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from pipeline_alex.dataset.entry import QUERY, SPLITS, Entry
from pipeline_alex.dataset.index import Index, set_aside_summary
from pipeline_alex.dataset.other_columns import columns_of
from pipeline_alex.dataset.proposals import MOST_QUESTIONS
from pipeline_alex.dataset.splits import Splitting, is_usable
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
    # `propose` and the report depend on these, and training does not:
    unlabelled: str = ""  # a hash of those images
    copies: tuple[Copies, ...] = ()  # the duplicates that a person should settle

    @classmethod
    def read(cls, folder: Path) -> "Audit":
        stored = read_json(folder / AUDIT) or {"format": _FORMAT}
        check_format(folder / AUDIT, stored["format"], _FORMAT)
        stored.pop("answers", None)  # earlier releases kept a copy of the corrections here
        return cls.from_stored(stored, folder / AUDIT)

    def count_line(self, noun: str) -> str:
        return "; ".join(
            f"{split} {counted(count.images, 'image')} of {counted(count.labels, noun)}"
            for split, count in self.counts.items()
        )


def mark_leaks(near: list[tuple[Entry, Entry]]) -> None:
    """Of a photo's near duplicates, at most one is scored, and none if one is in train."""
    if not near:
        return
    from scipy.cluster.hierarchy import DisjointSet

    entries = {id(entry): entry for pair in near for entry in pair}
    linked = DisjointSet(entries)
    for first, second in near:
        linked.merge(id(first), id(second))

    def precedence(entry: Entry) -> tuple[int, bool, bool, bool, str]:
        is_later = bool(entry.original)
        return (
            SPLITS.index(entry.split),
            not entry.scored,
            entry.role == QUERY,
            is_later,
            entry.path,
        )

    for subset in linked.subsets():
        kept, *copies = sorted((entries[key] for key in subset), key=precedence)
        for copy in copies:
            if copy.split != "train" and copy.scored:
                copy.scored, copy.reason = False, f"near duplicate of {kept.path} in {kept.split}"


def check_scored(entries: list[Entry], task: Splitting, excused: list[str]) -> None:
    for split in ("val", "test"):
        members = [entry for entry in entries if entry.used and entry.split == split]
        scored = [entry for entry in members if entry.scored]
        roles_left = {entry.role for entry in scored}
        has_lost_queries = QUERY not in roles_left and any(e.role == QUERY for e in members)
        if split not in excused and (has_lost_queries or not is_usable(scored, split, task)):
            unscored = [entry for entry in members if not entry.scored]
            raise PipelineError(
                f"images: too little of {split} is left to score, since "
                f"{len(unscored):,} of its {counted(len(members), 'image')} would inflate the "
                f"score. The first is {unscored[0].path} ({unscored[0].reason}). Add other photos, "
                f"or other products, to {split}."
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
    # For review: pairs with different labels come first, and those it has answered are left out.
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
        copies=tuple(
            Copies(paths=(a.path, b.path), labels=(a.label, b.label), exact=not b.used)
            for a, b in unsettled[:MOST_QUESTIONS]
        ),
    )
