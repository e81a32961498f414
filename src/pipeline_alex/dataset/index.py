"""From a dataset scan to the index: every file with its label, split and status."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import xxhash

from pipeline_alex.dataset.apply_corrections import CorrectionResult, Corrector
from pipeline_alex.dataset.entry import (
    DAMAGED,
    LOST,
    MAX_IMAGES,
    SPLITS,
    UNLABELLED,
    USED,
    Entry,
    load_entries,
    save_entries,
)
from pipeline_alex.dataset.filed import NamedCopies, hashes_in_name, name_hash
from pipeline_alex.dataset.hashing import FileKind
from pipeline_alex.dataset.history import Draw, History
from pipeline_alex.dataset.item_columns import give_colours, give_item_columns, give_names
from pipeline_alex.dataset.layouts.label_schema import LabelKind
from pipeline_alex.dataset.other_columns import load_columns, save_columns
from pipeline_alex.dataset.pinned_corrections import PinnedCorrections
from pipeline_alex.dataset.pins import Pin
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.dataset.splits import Splitting, assign_splits
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json, write_json
from pipeline_alex.records import Stored
from pipeline_alex.text import composed, counted

ENTRIES, _LAYOUT = "entries.json", "layout.json"
_UNREAD = {
    FileKind.MISSING: ("missing", "the file does not exist"),
    FileKind.EMPTY: ("empty", "the file is empty"),
    FileKind.OTHER: ("unreadable", "not an image in a supported format"),
    FileKind.DENIED: ("unreadable", "the file cannot be read; check its permissions"),
}


@dataclass
class Index:
    entries: list[Entry]
    layout: str
    notes: list[str]
    classes: list[str] = field(default_factory=list)  # that the user has named
    # What the project remembers for its next run. These are not stored with the rest.
    pins: list[Pin] = field(default_factory=list)
    given_labels: Mapping[str, str] = field(default_factory=dict)  # by path, before corrections
    draw: Draw | None = None

    @classmethod
    def load(cls, folder: Path) -> "Index":
        entries = load_entries(folder / ENTRIES)
        columns = load_columns(folder, len(entries))
        for entry, *cells in zip(entries, *columns.values(), strict=True) if columns else ():
            entry.columns = {name: cell for name, cell in zip(columns, cells, strict=True) if cell}
        about = read_json(folder / _LAYOUT)
        return cls(entries, about["layout"], about["notes"], about.get("classes", []))

    def save(self, folder: Path) -> None:
        save_entries(folder / ENTRIES, self.entries)
        save_columns(folder, self.entries)
        write_json(folder / _LAYOUT, self.about_layout(), indent=1)

    def unlabelled(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.is_unlabelled]

    def about_layout(self) -> Stored:
        about: Stored = {"layout": self.layout, "notes": self.notes}
        if self.classes:
            about["classes"] = self.classes
        return about


@dataclass(frozen=True)
class EarlierRuns:
    """What a project remembers of its earlier runs."""

    history: History = field(default_factory=History)
    # Given the new and the known files, it maps a resized or recompressed one to its original.
    find_originals: Callable[[list[Entry], list[Entry]], Mapping[str, str]] | None = None


def build_index(
    scan: DatasetScan,
    task: Splitting,
    seed: int,
    corrections: PinnedCorrections | None,
    earlier: EarlierRuns | None = None,
) -> Index:
    parsed, earlier = scan.parsed, earlier or EarlierRuns()
    if len(parsed.entries) > MAX_IMAGES:
        raise PipelineError(
            f"images: {len(parsed.entries):,} images are over the limit of {MAX_IMAGES:,}. "
            "Use a sample."
        )
    entries = parsed.entries + _unnamed_images(scan)
    entries.sort(key=_by_file)
    _add_contents(scan, entries)
    filed = NamedCopies(scan.project or Path(), corrections.rows if corrections else [], scan.cache)
    _add_originals(entries, filed, earlier, corrections.pins if corrections else [])
    _add_exported_originals(entries, filed, earlier.history)
    entries += _lacking_in(entries, filed)
    given = {entry.path: entry.label for entry in entries}
    classes = list(map(composed, scan.settings.classes))
    corrected = CorrectionResult()
    if corrections and (corrections.rows or corrections.pins):
        is_newer = partial(_is_newer, scan.listing.root, corrections.modified)
        corrected = Corrector(
            entries, task, scan.schema, earlier.history, corrections, filed.entries, is_newer
        ).apply(classes)
    entries = [entry for entry in entries if not (entry.filed and entry.is_unlabelled)]
    filed.mark_damage()
    if scan.schema.is_product_id:
        give_item_columns(entries, set(given.items()))
    give_names(entries, corrected.names)
    give_colours(entries, corrected.colours)
    for entry in entries:
        if entry.used and not entry.is_image:
            entry.set_aside(*_UNREAD[scan.contents[entry.file].kind])
    draw = draw_of(entries, scan.label_kind, seed, scan.settings.val, scan.settings.test)
    notes = (
        parsed.notes
        + corrected.notes
        + assign_splits(entries, task, draw, earlier.history, corrected)
    )
    _set_copies_aside([entry for entry in entries if entry.used], corrected.first_labelled)
    entries += _other_files(scan, {entry.file for entry in entries})
    entries.sort(key=_by_file)
    return Index(
        entries,
        parsed.description,
        notes,
        classes,
        pins=corrected.pins,
        given_labels=given,
        draw=draw,
    )


def draw_of(entries: list[Entry], kind: LabelKind, seed: int, val: float, test: float) -> Draw:
    labelled = [entry for entry in entries if entry.label and not entry.source]
    is_grouped = 2 * sum(bool(entry.group) for entry in labelled) > len(labelled)
    if kind == "item":
        return Draw(seed, val, test, by="item")
    return Draw(seed, val, test, by="group" if is_grouped else "image")


def _by_file(entry: Entry) -> tuple[str, int]:
    return composed(entry.filed or entry.file), entry.row or 0


def _is_newer(root: Path, time: int, entry: Entry) -> bool:
    _, _, changed, _ = stamp(root / entry.file)
    return changed > time


def _lacking_in(entries: list[Entry], filed: NamedCopies) -> list[Entry]:
    """Where the data has a filed photo too, its own file is used in place of the copy."""
    if not filed.entries:
        return []
    photos = {entry.photo for entry in entries if entry.status in (USED, UNLABELLED)}
    paths = {entry.path for entry in entries}
    return [e for e in filed.entries.values() if e.photo not in photos and e.path not in paths]


def _add_originals(
    entries: list[Entry], filed: NamedCopies, earlier: EarlierRuns, pins: list[Pin]
) -> None:
    """A shop that exports again often compresses or resizes its photos again."""
    originals = {seen.content: seen.original for seen in earlier.history.files}
    if not originals:
        return
    # The history lacks a filed photo that the shop had before any run saw the copy.
    for path, pinned in (found for pin in pins if not pin.is_new for found in pin.photos.items()):
        if copy := filed.entries.get(path):
            originals.setdefault(copy.content, "" if pinned.photo == copy.content else pinned.photo)
    known: list[Entry] = []
    new: list[Entry] = []
    for entry in (*entries, *filed.entries.values()):
        entry.original = originals.get(entry.content, "")
        if entry.is_image and entry.filed not in filed.damaged:
            (known if entry.content in originals else new).append(entry)
    if new and earlier.find_originals:
        found = earlier.find_originals(new, known)
        originals |= {e.content: "" for e in new if e.filed and e.content not in found}
        for entry in new:
            if (content := found.get(entry.content)) in originals:
                entry.original = originals[content] or content


def _add_exported_originals(entries: list[Entry], filed: NamedCopies, history: History) -> None:
    """A new file that is named as a filed photo was exported is that photo, even if cropped."""
    if not filed.entries:
        return
    photos = {name_hash(copy): copy.photo for copy in filed.entries.values()}
    known = {seen.content for seen in history.files}
    for entry in entries:
        if entry.is_image and not (entry.box or entry.original or entry.content in known):
            photo = next(filter(None, map(photos.get, hashes_in_name(entry))), "")
            entry.original = "" if photo == entry.content else photo


def _add_contents(scan: DatasetScan, entries: list[Entry]) -> None:
    opened, images = None, None
    for entry in entries:
        if entry.row is not None:
            if entry.file != opened or images is None:
                from pipeline_alex.images.arrays import read_images

                opened, images = entry.file, read_images(scan.listing.root / entry.file)
            entry.content = xxhash.xxh3_128_hexdigest(images[entry.row].tobytes())
            continue
        entry.content = scan.contents[entry.file].stored() + entry.box_text


def _unnamed_images(scan: DatasetScan) -> list[Entry]:
    named = {entry.file for entry in scan.parsed.entries} | set(scan.parsed.read)
    return [
        Entry(name).set_aside(UNLABELLED, "no table or list names it")
        for name, content in scan.contents.items()
        if content.is_image and name not in named
    ]


def _other_files(scan: DatasetScan, named: set[str]) -> list[Entry]:
    """The files that are no images, so that nothing is dropped in silence."""
    read = set(scan.parsed.read)
    others = [
        Entry(name).set_aside("ignored", "describes the images" if name in read else "not an image")
        for name in scan.contents
        if name not in named
    ]
    for name, reason in scan.listing.skipped.items():
        if name not in named:
            folder = "/" if os.path.isdir(scan.listing.root / name) else ""
            others.append(Entry(name + folder).set_aside("ignored", reason))
    return others


def _set_copies_aside(entries: list[Entry], answered: Collection[str]) -> None:
    """Keep one of each set of identical files: the training one, so that none is scored."""
    kept: dict[str, Entry] = {}
    for entry in sorted(entries, key=lambda e: (SPLITS.index(e.split), e.path in answered)):
        first = kept.setdefault(entry.content, entry)
        if first is not entry:
            clash = f", which is labelled {first.label}" if first.label != entry.label else ""
            entry.set_aside("duplicate", f"same image as {first.path} in {first.split}{clash}")


def check_damage(entries: list[Entry], max_bad: float, listed_in: Path | None = None) -> None:
    bad = [entry for entry in entries if entry.status in DAMAGED]
    lacking = len(bad) + _more_in_lost_folders(entries)
    total = lacking + sum(e.status in ("used", "duplicate") or e.is_unlabelled for e in entries)
    if lacking > max_bad * total:
        about = "about " if lacking > len(bad) else ""
        examples = "".join(f"\n  {entry.path}: {entry.reason}" for entry in bad[:5])
        listed = f"{listed_in} lists them all. " if listed_in else ""
        raise PipelineError(
            f"{about}{lacking:,} of {counted(total, 'image')} ({lacking / total:.1%}) cannot be "
            f"read, which is over pack.max_bad ({max_bad:g}). Fix them, or raise that share to go "
            f"on without them. {listed}The first are:{examples}"
        )


def _more_in_lost_folders(entries: list[Entry]) -> int:
    """A lost folder has one entry, but is taken to hold as many images as others at its depth."""
    lost = Counter(entry.file.count("/") + 1 for entry in entries if entry.reason == LOST)
    more = 0.0
    for depth, count in lost.items():
        paths = (entry.file.split("/") for entry in entries if entry.used)
        sizes = Counter(tuple(parts[:depth]) for parts in paths if len(parts) > depth)
        more += count * (sizes.total() / len(sizes) - 1) if sizes else 0
    return round(more)


def set_aside_summary(entries: list[Entry]) -> str:
    counts = Counter(entry.status for entry in entries if not entry.used)
    return ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
