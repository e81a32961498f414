"""From a survey to the final list: every file with its label, split and status."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import xxhash

from pipeline_alex.dataset.corrections import apply_corrections
from pipeline_alex.dataset.entry import DAMAGED, SPLITS, Entry, load_entries, save_entries
from pipeline_alex.dataset.hashing import Kind
from pipeline_alex.dataset.other_columns import load_columns, save_columns
from pipeline_alex.dataset.splits import Splitting, assign_splits
from pipeline_alex.dataset.survey import Survey
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json, write_json
from pipeline_alex.records import Stored
from pipeline_alex.text import composed, counted

MAX_IMAGES = 5_000_000
ENTRIES, _LAYOUT = "entries.json", "layout.json"
_UNREAD = {
    Kind.MISSING: ("missing", "the file does not exist"),
    Kind.EMPTY: ("empty", "the file is empty"),
    Kind.OTHER: ("unreadable", "not an image in a supported format"),
    Kind.DENIED: ("unreadable", "the file cannot be read; check its permissions"),
}


@dataclass
class Index:
    entries: list[Entry]
    layout: str
    notes: list[str]

    @classmethod
    def load(cls, folder: Path) -> "Index":
        entries = load_entries(folder / ENTRIES)
        columns = load_columns(folder, len(entries))
        for entry, *cells in zip(entries, *columns.values(), strict=True) if columns else ():
            entry.columns = {name: cell for name, cell in zip(columns, cells, strict=True) if cell}
        return cls(entries, **read_json(folder / _LAYOUT))

    def save(self, folder: Path) -> None:
        save_entries(folder / ENTRIES, self.entries)
        save_columns(folder, self.entries)
        write_json(folder / _LAYOUT, self.about_layout(), indent=1)

    def about_layout(self) -> Stored:
        return {"layout": self.layout, "notes": self.notes}


def build_index(survey: Survey, task: Splitting, seed: int, corrections: Path | None) -> Index:
    reading = survey.reading
    entries = reading.entries
    if len(entries) > MAX_IMAGES:
        raise PipelineError(
            f"images: {len(entries):,} images are over the limit of {MAX_IMAGES:,}. Use a sample."
        )
    notes = reading.notes + (apply_corrections(entries, corrections) if corrections else [])
    _add_contents(survey, entries)
    entries = sorted(entries + _other_files(survey), key=lambda e: (composed(e.file), e.row or 0))
    shares = {"val": survey.settings.val, "test": survey.settings.test}
    assign_splits([entry for entry in entries if entry.used], task, shares, seed)
    _set_copies_aside([entry for entry in entries if entry.used])
    return Index(entries, reading.description, notes)


def _add_contents(survey: Survey, entries: list[Entry]) -> None:
    opened, images = None, None
    for entry in sorted(entries, key=lambda entry: entry.file):
        if entry.row is not None:
            if entry.file != opened or images is None:
                from pipeline_alex.images.arrays import read_images

                opened, images = entry.file, read_images(survey.listing.root / entry.file)
            entry.content = xxhash.xxh3_128_hexdigest(images[entry.row].tobytes())
            continue
        content = survey.contents[entry.file]
        entry.content = content.stored() + entry.box_text
        if entry.used and not content.is_image:
            entry.set_aside(*_UNREAD[content.kind])


def _other_files(survey: Survey) -> list[Entry]:
    """The files that the layout did not name, so that nothing is dropped in silence."""
    named = {entry.file for entry in survey.reading.entries}
    others = []
    for name, content in survey.contents.items():
        if name in named:
            continue
        if name in survey.reading.read:
            others.append(Entry(name).set_aside("ignored", "describes the images"))
        elif content.is_image:
            others.append(Entry(name).set_aside("unlabelled", "no table or list names it"))
        else:
            others.append(Entry(name).set_aside("ignored", "not an image"))
    for name, reason in survey.listing.skipped.items():
        if name not in named:
            folder = "/" if os.path.isdir(survey.listing.root / name) else ""
            others.append(Entry(name + folder).set_aside("ignored", reason))
    return others


def _set_copies_aside(entries: list[Entry]) -> None:
    """Keep one of each set of identical files: the training one, so that none is scored."""
    kept: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda entry: SPLITS.index(entry.split)):
        first = kept.setdefault(entry.content, entry)
        if first is not entry:
            clash = f", which is labelled {first.label}" if first.label != entry.label else ""
            entry.set_aside("duplicate", f"same image as {first.path} in {first.split}{clash}")


def check_damage(entries: list[Entry], max_bad: float, listed_in: Path | None = None) -> None:
    bad = [entry for entry in entries if entry.status in DAMAGED]
    total = len(bad) + sum(entry.status in ("used", "duplicate") for entry in entries)
    if len(bad) > max_bad * total:
        examples = "".join(f"\n  {entry.path}: {entry.reason}" for entry in bad[:5])
        listed = f"{listed_in} lists them all. " if listed_in else ""
        raise PipelineError(
            f"{len(bad):,} of {counted(total, 'image')} ({len(bad) / total:.1%}) cannot be read, "
            f"which is over pack.max_bad ({max_bad:g}). Mend them, or raise that share to go on "
            f"without them. {listed}The first are:{examples}"
        )


def set_aside_summary(entries: list[Entry]) -> str:
    counts = Counter(entry.status for entry in entries if not entry.used)
    return ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
