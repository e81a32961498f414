"""Applying the corrections to the entries.

A row follows its photo through renames. It *retires*, and stops applying, when that photo has
gone or the data has changed its label since the row was written.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipeline_alex.dataset.corrections import (
    ASSIGN,
    CHECK,
    COLOUR,
    CONFIRM,
    DIFFER,
    EXCLUDE,
    KEEP,
    MERGE,
    NAME,
    PLACEHOLDER,
    RELABEL,
    SAMPLE,
    Correction,
    LabelEditing,
    merged_name,
    spelling,
)
from pipeline_alex.dataset.entry import CONFIRMED, MODEL_LABELLED, UNLABELLED, USED, Entry
from pipeline_alex.dataset.hashing import Content, FileKind
from pipeline_alex.dataset.history import History
from pipeline_alex.dataset.label_tracking import LabelLookup, Renames
from pipeline_alex.dataset.layouts.cell_values import is_missing, label_key
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.other_columns import column_for
from pipeline_alex.dataset.photo_tracking import PhotoTracker
from pipeline_alex.dataset.pinned_corrections import PinnedCorrections
from pipeline_alex.dataset.pins import Pin, PinnedFile, PinnedPhoto, match_pins
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import counted

_EXAMPLES = 10
_BROKEN = (FileKind.EMPTY, FileKind.OTHER)


@dataclass
class CorrectionResult:
    notes: list[str] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)
    # Images that an answer gave their first label, by path, with its action.
    first_labelled: dict[str, str] = field(default_factory=dict)
    moved: set[str] = field(default_factory=set)  # and those that it gave another
    names: dict[str, str] = field(default_factory=dict)  # of products, by label
    colours: dict[str, str] = field(default_factory=dict)  # by path
    # The labels that images would have without their `confirm` rows, by path.
    unreviewed: dict[str, str] = field(default_factory=dict)


@dataclass
class _Row:
    written: Correction
    location: str
    photos: dict[str, PinnedPhoto] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)
    today: Correction | None = None
    is_retired: bool = False
    is_new_answer: bool = False  # from `review`, which showed the labels of the last run
    taken_over: PinnedPhoto | None = None  # its filed photo, once the shop has labelled that


class Corrector:
    """Changes the entries as the table says. They must have their contents already."""

    def __init__(
        self,
        entries: Sequence[Entry],
        task: LabelEditing,
        schema: LabelSchema,
        history: History,
        corrections: PinnedCorrections,
        filed: Mapping[str, Entry],
        is_newer_than_rows: Callable[[Entry], bool],
    ) -> None:
        """`filed` has every copy that a row names, even those that the data has too."""
        self.entries, self.task, self.schema, self.filed = entries, task, schema, filed
        self.corrections, pins = corrections, corrections.pins
        self.renames = Renames(history.label_changes(entries), task.names_in)
        self.finder = PhotoTracker(entries, history, pins, self._renamed, is_newer_than_rows)
        self.given_names = self._names_in({entry.label for entry in entries})
        self.earlier_names = self._names_in({seen.label or "" for seen in history.files})
        self.spellings = LabelLookup(self.given_names, schema)
        self.earlier_spellings = LabelLookup(self.earlier_names, schema)
        self.earlier_names |= set(self.renames.new_names.values())
        self.pinned_names = {old: names[-1] for pin in pins for old, names in pin.names.items()}
        self.pinned_spellings = LabelLookup(self.pinned_names, schema)
        # For each name that only the corrections have, what the shop now calls its photos.
        self.successors: dict[str, set[str]] = defaultdict(set)
        self.merged_names: dict[str, str] = {}
        self.done = CorrectionResult()

    def apply(self, classes: Collection[str]) -> CorrectionResult:
        table, path = self.corrections, Path(self.corrections.path)
        rows = list(map(_Row, table.rows, table.locations))
        for name in classes:
            self.spellings.add(name)
        pins, deleted = match_pins(table.rows, table.pins)
        for row, pin in zip(rows, pins, strict=True):
            if pin:
                self._take_over(row, pin)
        # Labels first, since the other rows may name those that these bring in.
        for row in rows:
            if row.written.action == EXCLUDE:
                self._exclude(row, path)
            elif row.written.action in (RELABEL, CONFIRM, SAMPLE):
                self._label(row)
        # The model's labels fill in what people have left open. Of two, the newer stands.
        refused = {row[1:] for row in table.rows if row.action == DIFFER}
        for row in reversed(rows):
            if row.written.action == ASSIGN and row.written[1:] not in refused:
                self._label(row)
        self._merge([row for row in rows if row.written.action == MERGE])
        for row in rows:
            if row.written.action in (DIFFER, KEEP, CHECK):
                self._follow(row)
            elif row.written.action == NAME:
                self._name_product(row)
            elif row.written.action == COLOUR:
                self._colour(row)
        self._report(rows, path, classes)
        for pin in deleted:
            row = _Row(pin.row, "")
            self._take_over(row, pin)
            kept = Pin(row=pin.row, photos=row.photos, names=row.names, is_deleted=True)
            self.done.pins.append(kept)
        return self.done

    def _take_over(self, row: _Row, pin: Pin) -> None:
        """Starts the row from its pin, brought up to date with the data's renames."""
        row.names = {old: self.renames.followed(names) for old, names in pin.names.items()}
        row.is_new_answer = pin.is_new
        for path, pinned in pin.photos.items():
            row.photos[path] = (
                self.finder.as_seen(pinned.photo, pinned.file.path)
                if pin.is_new
                else self.finder.renamed(pinned)
            )

    def _images(self, row: _Row, path: str) -> list[Entry]:
        """Those that the row is about. It retires if its photo has gone."""
        if path in self.filed:
            return self._filed_images(row, path)
        pinned = row.photos.get(path) or self.finder.pinned(path)
        if pinned is None:
            return []
        row.photos[path], images = self.finder.followed(pinned)
        row.is_retired |= not images
        return images

    def _filed_images(self, row: _Row, path: str) -> list[Entry]:
        """The copy, or the data's own files of that photo. None once the shop has labelled one.

        The pin then keeps that label, so that the copy does not return when the shop drops its own.
        """
        photo = self.filed[path].photo
        if path in row.photos and not row.is_new_answer:
            pinned = row.photos[path].replace(photo=photo)
        else:
            had = self.finder.labelled_before(photo)
            pinned = PinnedPhoto(photo=photo, file=PinnedFile(path=path), copies=had)
        images = [e for e in self.finder.copies_of(photo) if e.status in (USED, UNLABELLED)]
        if shops := next((e for e in images if self.finder.given[e.path]), None):
            file = PinnedFile(path=shops.path, label=self.finder.given[shops.path])
            pinned = pinned.replace(file=file)
        row.photos[path] = pinned
        if pinned.file.label:
            row.taken_over = pinned
            return []
        return images

    def _name(self, row: _Row, written: str) -> str | None:
        """The label that the row means, if the data or an earlier row has it."""
        names = row.names.get(written, [written])
        if row.is_new_answer and written not in row.names:
            names = self.renames.followed(names)
        found = self.spellings.find(names[-1], row.location)
        if found is None and written not in row.names:  # it may have been renamed since
            earlier = self.earlier_spellings.find(written, row.location)
            if not earlier and (pinned := self.pinned_spellings.find(written, row.location)):
                earlier = self.pinned_names[pinned]
            found = earlier and self.spellings.find(self.renames.of(earlier), row.location)
        if found in self.given_names:
            row.names[written] = [*names[:-1], found]
        return found

    def _name_or_new(self, row: _Row, written: str) -> str:
        """The label that the row means, which becomes a new one if nothing else has it."""
        name = self._name(row, written) or row.names.get(written, [written])[-1]
        if name not in self.spellings and is_missing(name):
            raise PipelineError(
                f"{row.location}: {name} is no label. Write one, or delete the row."
            )
        if name not in self.spellings and self.schema.is_multi_label:
            name = self.spellings.in_known_column(name)
        if self.schema.is_multi_label:
            row.names.setdefault(written, [name])  # so that it follows its column
        self.spellings.add(name)
        return name

    def _exclude(self, row: _Row, table: Path) -> None:
        path = row.written.target
        images = self._images(row, path)
        if (entry := self.finder.at(path)) and not entry.is_image:
            # The row stays with a missing file's path, and with a broken file until it is mended.
            images, row.is_retired = [*images, entry], False
            if Content.from_stored(entry.content.removesuffix(entry.box_text)).kind in _BROKEN:
                row.photos.setdefault(
                    path, PinnedPhoto(photo=entry.photo, file=PinnedFile(path=path))
                )
        for entry in images:
            entry.set_aside("excluded", f"excluded in {table.name}")
        if images:
            row.today = row.written._replace(target=spelling(images[0].path))

    def _label(self, row: _Row) -> None:
        """Applies a `relabel`, `confirm`, `sample` or `assign`, unless the data's is newer."""
        action, path, value = row.written
        images = [e for e in self._images(row, path) if e.status in (USED, UNLABELLED)]
        label = value if action == RELABEL else self.task.amended("", value)
        names = {name: self._name_or_new(row, name) for name in self.task.names_in(label)}
        if action != RELABEL:
            value = self.task.renamed_answer(value, names)
        elif any(old != new for old, new in names.items()):
            value = self.task.renamed(value, names)
        if row.taken_over:
            self._hand_over(row, row.taken_over, value)
        if not images:
            return
        label_then = self._label_when_written(row, images[0], value)
        former_labels = row.photos[path].file.former_labels
        # What the person saw and corrected. Any other label in the data is newer than the row.
        overruled = [self._replaced(label, action, value) for label in (label_then, *former_labels)]
        is_retired = True
        for entry in images:
            shops_copy = self._shops_copy(entry, images, value)
            label_now = self.finder.given[shops_copy.path]
            replaced = self._replaced(label_now, action, value)
            self._track_unreviewed(entry, action, value, label_then)
            if not replaced or replaced in overruled:
                self._give_label(entry, action, value)
                is_retired = False
            elif shops_copy is not entry:
                entry.label = label_now
                entry.set_aside("duplicate", f"same image as {shops_copy.path}, which has a label")
            if replaced and not label_then and self.schema.is_product_id and action != ASSIGN:
                self.successors[value].add(label_now)
            if row.today is None and (
                not is_retired or self.task.amended(label_now, value) == label_now
            ):
                own = shops_copy if entry.status == "duplicate" else entry
                row.today = Correction(action, spelling(own.path), value)
        row.is_retired = is_retired

    def _hand_over(self, row: _Row, pinned: PinnedPhoto, value: str) -> None:
        """The shop's label stands. If it came from this row, it is scored no more than before."""
        action, label = row.written.action, pinned.file.label or ""
        is_imported = not pinned.copies  # or else the shop had the photo first
        if value != label and (value in self.given_names or not is_imported):
            row.is_retired = True
            return
        row.today = Correction(action, spelling(pinned.file.path), label)
        if not is_imported:
            return
        if action != ASSIGN and self.schema.is_product_id:
            self.successors[value].add(label)
        for entry in self.finder.copies_of(pinned.photo):
            is_checked = entry.source or entry.path in self.done.moved
            if action == CONFIRM:
                self.done.moved.add(entry.path)
            elif action == ASSIGN and entry.used and not is_checked:
                _mark_model_labelled(entry)

    def _track_unreviewed(self, entry: Entry, action: str, value: str, label_then: str) -> None:
        """Call it before the row is applied."""
        unreviewed, given = self.done.unreviewed, self.finder.given[entry.path]
        label = unreviewed.get(entry.path, entry.label)
        is_imported = label_then not in ("", given) and self.task.amended(given, value) == given
        if action == CONFIRM and is_imported:
            label = self.task.reverted(label, value, label_then)
        unreviewed[entry.path] = label

    def _label_when_written(self, row: _Row, entry: Entry, value: str) -> str:
        """The label that the data gave the photo when the correction was written."""
        pinned = row.photos[row.written.target]
        label = self.finder.given[entry.path] if pinned.file.label is None else pinned.file.label
        # A placeholder is given to photos with no label, so a label that is new came after it.
        is_placeholder = row.written.action == CONFIRM and PLACEHOLDER.fullmatch(value)
        if is_placeholder and label not in self.earlier_names:
            label = ""
        row.photos[row.written.target] = pinned.replace(file=pinned.file.replace(label=label))
        return label

    def _shops_copy(self, entry: Entry, images: list[Entry], value: str) -> Entry:
        """The image itself, unless it has no label and the data has labelled a copy of it."""
        copies = self.finder.copies_of(entry.photo) if PLACEHOLDER.fullmatch(value) else images
        usable = (e for e in (entry, *copies) if e.status in (USED, UNLABELLED))
        return next((e for e in usable if self.finder.given[e.path]), entry)

    def _replaced(self, label: str, action: str, value: str) -> set[str]:
        """The part of a label that the row speaks of: all of it, or the columns of some tags."""
        names = self._names_in([label])
        if action == RELABEL:
            return names
        untouched = names & self._names_in([self.task.amended(label, value)])
        return names - (untouched - self._names_in([self.task.amended("", value)]))

    def _give_label(self, entry: Entry, action: str, value: str) -> None:
        if action == ASSIGN and entry.status != UNLABELLED:
            return
        label = value if action == RELABEL else self.task.amended(entry.label, value)
        if action != RELABEL and entry.status == UNLABELLED:
            self.done.first_labelled[entry.path] = action
        elif action != RELABEL and label != entry.label:
            self.done.moved.add(entry.path)
        if action != CONFIRM:
            before = "" if action == RELABEL else self.done.unreviewed[entry.path]
            self.done.unreviewed[entry.path] = self.task.amended(before, value) if before else label
        entry.label_as(label)
        entry.source = CONFIRMED
        if action == ASSIGN:
            _mark_model_labelled(entry)

    def _merge(self, rows: list[_Row]) -> None:
        _check_merges(rows)
        written_values = {row.written.value for row in rows}
        merges: dict[str, tuple[str, str]] = {}  # old label: new label, place
        for row in rows:
            _, target, value = row.written
            old = self._name(row, target) or (target if target in written_values else None)
            new = self._name_or_new(row, value)
            if new == old and label_key(target) == label_key(value):  # it changes the case alone
                new = value
            if old is None:
                row.is_retired = target in row.names
            elif old in merges or merged_name(new, merges) == old:  # the shop has merged them
                row.is_retired = True
            else:
                merges[old] = new, row.location
                row.today = Correction(MERGE, old, new)
        # A product that was started in review takes the shop's name, with all of its photos.
        successors: dict[str, set[str]] = defaultdict(set)
        for name, shops in self.successors.items():
            successors[merged_name(name, merges)] |= {merged_name(n, merges) for n in shops}
        for name, shops in sorted(successors.items()):
            if name not in self.given_names and len(shops) == 1 and shops.isdisjoint(successors):
                merges[name] = min(shops), ""
        if merges:
            self.merged_names = {name: merged_name(name, merges) for name in merges}
            labels = {entry.label for entry in self.entries if entry.label}
            renamed = {label: self.task.renamed(label, self.merged_names) for label in labels}
            for entry in self.entries:
                entry.label = renamed.get(entry.label, "")
            for path, label in self.done.unreviewed.items():
                self.done.unreviewed[path] = label and self.task.renamed(label, self.merged_names)

    def _follow(self, row: _Row) -> None:
        """For a row that changes no entry: its paths and labels as they are today."""

        def today(cell: str) -> str:
            if cell not in row.names and (images := self._images(row, cell)):
                return spelling(images[0].path)
            if cell in self.filed:  # the shop's file, if that has taken over
                return spelling(row.photos[cell].file.path)
            name = self._name(row, cell) or cell
            return self.merged_names.get(name, name)

        action, target, value = row.written
        found = Correction(action, today(target), value if action == CHECK else today(value))
        row.today = None if row.is_retired else found

    def _name_product(self, row: _Row) -> None:
        """A product that was merged into another passes its name on, if that has none."""
        _, target, value = row.written
        if label := self._name(row, target):
            merged = self.merged_names.get(label, label)
            if merged == label or merged not in self.done.names:
                self.done.names[merged] = value
            row.today = Correction(NAME, merged, value)

    def _colour(self, row: _Row) -> None:
        images = self._images(row, row.written.target)
        if pinned := row.taken_over:
            row.today = row.written._replace(target=spelling(pinned.file.path))
            images = list(filter(self._lacks_own_colour, self.finder.copies_of(pinned.photo)))
        for entry in images:
            self.done.colours[entry.path] = row.written.value
            row.today = row.written._replace(target=spelling(entry.path))

    def _lacks_own_colour(self, entry: Entry) -> bool:
        """Of an imported photo. In a gallery it has none, or that of the product's only variant."""
        return not self._given_colours[entry.path] or entry.label in self._of_one_colour

    @cached_property
    def _given_colours(self) -> dict[str, str]:
        column = column_for("colour", self.entries)
        return {entry.path: entry.columns.get(column, entry.variant) for entry in self.entries}

    @cached_property
    def _of_one_colour(self) -> set[str]:
        """Leaves out the products that were started in review, whose colour came from there."""
        colours, filed = defaultdict(set), {copy.photo for copy in self.filed.values()}
        for entry in self.entries:
            if colour := self._given_colours[entry.path]:
                colours[entry.label].add(colour)
        older = {entry.label for entry in self.entries if entry.photo not in filed}
        return {label for label in older if len(colours[label]) == 1}

    def _report(self, rows: list[_Row], path: Path, classes: Collection[str]) -> None:
        done = self.done
        done.pins = [
            Pin(row=row.written, photos=row.photos, names=row.names, today=row.today)
            for row in rows
        ]
        for row in rows:
            action, target, _ = row.written
            is_there = self.finder.at(target) or target in self.filed
            if not (row.today or row.photos or row.is_retired or is_there):
                lacking = (
                    "there is no label" if action in (MERGE, NAME) else "no image has the path"
                )
                done.notes.append(f"{row.location} does nothing: {lacking} {target!r}.")
        retired: dict[str, list[str]] = defaultdict(list)
        for row in rows:
            if row.is_retired:
                is_gone = any(not self.finder.copies_of(p.photo) for p in row.photos.values())
                cause = "the photo is gone or replaced" if is_gone else "the label has changed"
                retired[cause].append(row.location.rpartition(" ")[2])
        if retired:
            count = counted(sum(map(len, retired.values())), "row")
            causes = "; ".join(f"{cause} (line {_some(lines)})" for cause, lines in retired.items())
            done.notes.append(f"{path}: newer data has retired {count}: {causes}.")
        in_use = self._names_in({entry.label for entry in self.entries if entry.used})
        new = in_use - self.given_names - set(classes)
        new -= done.names.keys()
        if named := [repr(name) for name in sorted(new) if not PLACEHOLDER.fullmatch(name)]:
            done.notes.append(
                f"{path} adds {counted(len(named), 'label')} that the data does not have: "
                f"{_some(named)}."
            )

    def _renamed(self, label: str) -> str:
        new_names = self.renames.new_names
        return self.task.renamed(label, new_names) if new_names else label

    def _names_in(self, labels: Collection[str]) -> set[str]:
        return {name for label in labels if label for name in self.task.names_in(label)}


def _mark_model_labelled(entry: Entry) -> None:
    entry.source, entry.scored, entry.reason = MODEL_LABELLED, False, "a model gave its label"


def _check_merges(rows: list[_Row]) -> None:
    merges: dict[str, tuple[str, str]] = {}
    for row in rows:
        _, target, value = row.written
        if merges.setdefault(target, (value, row.location))[0] != value:
            raise PipelineError(
                f"{row.location}: {target!r} is merged twice. Keep one of the rows."
            )
    for name in merges:
        merged_name(name, merges)


def _some(words: list[str]) -> str:
    return ", ".join(words[:_EXAMPLES]) + (", …" if len(words) > _EXAMPLES else "")
