"""From one table to entries: a row for each image, or for each A,B pair."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.boxes import read_boxes
from pipeline_alex.dataset.layouts.finder import Finder, is_url, looks_like_image
from pipeline_alex.dataset.layouts.headers import PAIR, PATHS, PRODUCTS, Chooser
from pipeline_alex.dataset.layouts.pairs import read_pairs
from pipeline_alex.dataset.layouts.places import Place, place_named, split_named
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.layouts.shops import read_export
from pipeline_alex.dataset.layouts.spellings import is_no_value
from pipeline_alex.dataset.layouts.tagging import (
    TagReader,
    check_one_label,
    check_one_row,
    one_for_each_image,
)
from pipeline_alex.dataset.tables import HEAD_ROWS, Column, Table
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed, counted

_LONGEST_CELL = 1000  # of those that travel with the image
_BETWEEN_IMAGES = re.compile(r"""['"]?\s*[,;|\n]\s*['"]?|\s+(?=\w+://)""")
_NUMBERED = re.compile(r"(image|img|photo|picture)(url|path)?\d{1,2}")
_FOLDS = ("fold", "kfold", "foldid", "cvfold")


@dataclass
class Source:
    """What one table or list says."""

    name: str
    table: Table
    entries: list[Entry] = field(default_factory=list)
    found: int = 0  # how many of them are files here
    label_key: str = ""  # the label column's header
    possible_labels: list[str] = field(default_factory=list)  # if none is plainly the one
    is_list: bool = False
    is_pairs: bool = False
    shop: str = ""
    detail: str = ""
    product_column: str = ""
    folds: dict[str, str] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)  # its own names for the files

    @property
    def has_labels(self) -> bool:
        return self.is_pairs or any(entry.label for entry in self.entries)

    @property
    def stem(self) -> str:
        return os.path.splitext(os.path.basename(self.name))[0]


@dataclass
class TableReader:
    name: str
    table: Table
    finder: Finder
    settings: IndexSettings
    kind: LabelKind
    known_labels: Collection[str]  # from the folders
    guesses_label: bool  # there is no other source of labels
    is_list: bool = False

    def __post_init__(self) -> None:
        self.base, named = os.path.dirname(self.name), dict(self.settings.columns.items())
        self.source = Source(self.name, self.table, is_list=self.is_list)
        self.place = place_named(self.source.stem)
        if not self.place.is_marked:
            self.place = self.finder.places.get(self.base) or _place_above(self.base)
        self.named: dict[str, str | list[str] | None] = {str(k): v for k, v in named.items()}
        wanted = [
            n
            for names in named.values()
            for n in ([names] if isinstance(names, str) else names or ())
        ]
        separator = self.settings.separator
        if "path" not in named and (export := read_export(self.table, wanted)):
            self.table, self.source.shop, own = export.table, export.shop, export.columns
            usual = {"path": own["path"], "split": None}
            if self.kind != "item":
                usual["group"] = own["item"]
            if self.kind != "tag":
                usual |= {"label": own.get(self.kind, own["item"]), "variant": own.get("variant")}
            self.named, separator = usual | self.named, separator or "|"
            self.source.table = Table(
                export.table.path, self.source.table.columns + export.table.columns, []
            )
        self.columns = Chooser(self.table, self.named)
        self.tags = TagReader(self.columns, separator)

    def names_images(self) -> bool:
        """From the first rows."""
        return bool(self._path_columns() or self._pair_columns())

    def read(self) -> Source:
        if paths := self._path_columns():
            self._read_rows(self.columns.take("path", *paths))
        elif pair := self._pair_columns():
            source = self.source
            source.entries = read_pairs(self.columns, pair, self._places(), self.finder, self.base)
            source.is_pairs, source.found = (
                True,
                sum(self.finder.exists(e.file) for e in source.entries),
            )
        meanings = [
            f"{meaning} from {_listing(columns)}" for meaning, columns in self.columns.taken.items()
        ]
        meanings += self.tags.notes
        if kept := list(
            {name: 0 for entry in self.source.entries[:HEAD_ROWS] for name in entry.columns}
        ):
            meanings.append(f"also kept: {', '.join(kept)}")
        shop = f" ({self.source.shop})" if self.source.shop else ""
        images = counted(len(self.source.entries), "image")
        self.source.detail = f"{self.name}{shop} names {images}: {'; '.join(meanings)}"
        return self.source

    def _found(self, column: Column) -> list[str | None]:
        """The files that a column's first cells name."""
        cells = [(self._images_in(cell) or [""])[0] for cell in column.values[:HEAD_ROWS] if cell]
        wanted = [(cell, self.place.split) for cell in cells]
        found = self.finder.find_all(wanted, self.base)
        return [found.get(each) for each in wanted]

    def _path_columns(self) -> list[Column]:
        """The column that names the most files. Between equals, the header decides."""
        if "path" in self.named:
            return self.columns.asked_for("path")
        free = self.columns.free()
        spelt = [column for column in free if column.key in PATHS]
        if not spelt and self._pair_columns():
            return []
        numbered = [column for column in free if _NUMBERED.fullmatch(column.key)]
        numbered = [c for c in numbered if any(map(looks_like_image, c.values[:HEAD_ROWS]))]
        if numbered and any(column.key in PRODUCTS for column in free):
            return [column for column in spelt if any(self._found(column))][:1] + numbered
        found = {column: self._found(column) for column in free}

        def merit(column: Column) -> tuple[int, bool, bool]:
            files, first = set(found[column]) - {None}, column.values[:HEAD_ROWS]
            is_written_out = any(map(looks_like_image, first))
            if column not in spelt and not is_written_out:
                # Small numbers, such as labels or prices, may be files' names by chance.
                is_chance = len(files) < len(first) / 2 or (
                    spelt and any(any(found[c]) for c in spelt)
                )
                return (0 if is_chance else len(files)), False, False
            return len(files), is_written_out, column in spelt

        merits = {column: merit(column) for column in free}
        best, *others = sorted(free, key=merits.__getitem__, reverse=True) or [Column("", [])]
        if not any(merits.get(best, ())):
            return []
        for other in others:
            if merits[other] == merits[best] and found[other] != found[best]:
                raise self.columns.ambiguous("path", best, other)
        return [best]

    def _pair_columns(self) -> list[Column]:
        found = [self.columns.one(side, keys) for side, keys in zip("ab", PAIR, strict=True)]
        self.columns.taken.clear()
        return [column for column in found if column] if all(found) else []

    def _images_in(self, cell: str) -> list[str]:
        if cell in self.finder.files:
            return [cell]
        if len(parts := _BETWEEN_IMAGES.split(cell.strip("[]'\", "))) > 1 or cell.startswith("['"):
            if all(map(looks_like_image, parts)):
                return parts
            if "|" in cell and all(map(self.finder.fitting, parts)):
                return parts
        return [] if not cell or is_no_value(cell, "class") else [cell]

    def _labels(self, paths: list[Column]) -> list[str] | None:
        """From the columns that the settings or the headers point at."""
        if self.kind == "tag":
            return None if self.source.shop and "label" not in self.named else self.tags.named()
        photos = (len(self._images_in(cell)) for cell in paths[0].values[:HEAD_ROWS])
        row_is_photo = len(paths) == 1 and max(photos, default=1) < 2
        if not (column := self.columns.label(self.kind, row_is_photo=row_is_photo)):
            return self.columns.one_hot()
        self.source.label_key = column.key
        if self.kind == "class":
            check_one_label(self.columns, column, self.settings.separator)
        return column.values

    def _guessed_labels(self, units: Column) -> list[str] | None:
        """From the columns that are left, by their values."""
        if self.kind == "tag":
            return self.tags.attributes(units.values) if self.guesses_label else None
        if self.guesses_label:
            column = self.columns.only_possible_label()
        else:
            column = self.columns.holding(self.known_labels)
        if column is None:
            self.source.possible_labels = [each.name for each in self.columns.possible_labels()]
        elif self.kind == "class":
            check_one_label(self.columns, column, self.settings.separator)
        return column.values if column else None

    def _group(self) -> Column | None:
        """Photos of one product on both sides of a split would flatter the score."""
        if "group" in self.named or self.kind == "item":
            return next(iter(self.columns.asked_for("group")), None)
        for column in (c for key in PRODUCTS for c in self.columns.left if c.key == key):
            if 1 < len(column.distinct()) < sum(map(bool, column.values)):
                if self.kind == "class":
                    self.source.product_column = column.name
                return column
        return None

    def _places(self) -> list[Place]:
        """Each row's split and role: by its cells, or else by the table's name."""
        blank = [""] * len(self.table.lines)
        cells = list(
            zip(
                self.columns.split_cells() or blank, self.columns.role_cells() or blank, strict=True
            )
        )
        distinct, places = dict.fromkeys(cells), {}
        if (
            any(split_named(split) == "train" for split, _ in distinct)
            and self.place.split != "train"
        ):
            self.place = Place(role=self.place.role)  # as in `list_eval_partition.txt`
        for split, role in distinct:
            said, cast = place_named(split), place_named(role)
            if (split and not said.is_marked) or (role and not cast.is_marked):
                place = self.table.place(cells.index((split, role)))
                raise PipelineError(
                    f"{place}: {split!r} is not a split. Write train, val or test, or leave it "
                    "empty. If that column is no split, set index.columns.split to null."
                    if split and not said.is_marked
                    else f"{place}: {role!r} is not a role. Write query, gallery or nothing."
                )
            places[split, role] = Place(
                split=said.split or cast.split or self.place.split,
                role=cast.role or said.role or self.place.role,
            )
        return [places[pair] for pair in cells]

    def _read_rows(self, paths: list[Column]) -> None:
        source, columns, finder = self.source, self.columns, self.finder
        labels, places = self._labels(paths), self._places()
        variant, group = columns.one("variant", ("variant",)), self._group()
        has_splits = "split" in columns.taken or "split" in self.named
        fold = None if has_splits else columns.one("fold", _FOLDS)
        wanted = [
            (row, (written, place.split))
            for row, place in enumerate(places)
            for column in paths
            for written in self._images_in(column.values[row])
        ]
        found = finder.find_all((each for _, each in wanted), self.base)
        boxes = read_boxes(
            columns, lambda row: self._size(found.get((paths[0].values[row], places[row].split)))
        )
        labels = labels or self._guessed_labels(group or paths[0])
        others = [(column.name, column.values) for column in columns.left]
        if variant and source.shop:  # people search by colour
            others.append((variant.name, variant.values))
        for row, each in wanted:
            label, place = composed(labels[row]) if labels else "", places[row]
            file = found.get(each) or self._in_folder_of(label, each[0])
            entry = Entry(file or finder.as_written(each[0]), label, place.split, role=place.role)
            if file:
                source.found += 1
                if not has_splits and (around := finder.place(file)).is_marked:
                    entry.split, entry.role = entry.split or around.split, entry.role or around.role
            elif is_url(each[0]):
                entry.file = entry.url = each[0]
            elif label and len(fits := finder.fitting(entry.file)) > 1:
                entry.set_aside("missing", f"several files fit it, such as {fits[0]} and {fits[1]}")
            if not label:
                blank = f"{self.name}, line {self.table.lines[row]} has no label"
                entry.set_aside(
                    "unlabelled", blank if self.is_list else "its row in the table has no label"
                )
            if variant:
                entry.variant = composed(variant.values[row])
            if group and not is_no_value(group.values[row], "item"):
                entry.group = composed(group.values[row])
            if fold and fold.values[row].removesuffix(".0") not in ("", "-1"):
                source.folds[entry.file] = fold.values[row].removesuffix(".0")
            if boxes:
                entry.box = boxes[row]
            if others and not (self.is_list and others[0][0] == "id" and len(others) == 1):
                entry.columns = {
                    name: cells[row][:_LONGEST_CELL] for name, cells in others if cells[row]
                }
            source.entries.append(entry)
        if group:
            columns.take("group", group)
        self._note_ids(wanted)
        if self.kind == "tag":
            source.entries = one_for_each_image(source.entries)
            source.found = min(source.found, len(source.entries))
        elif self.kind == "class" and not source.shop and source.label_key not in PRODUCTS:
            check_one_row(source.entries, str(self.table.path))

    def _note_ids(self, wanted: list[tuple[int, tuple[str, str]]]) -> None:
        left, entries = self.columns.left, self.source.entries
        ids = next((c for c in left if c.key in ("id", "imageid", "imgid", "photoid")), None)
        if ids and len(ids.distinct()) == len(entries):
            self.source.ids = {
                ids.values[row]: e.file for (row, _), e in zip(wanted, entries, strict=True)
            }

    def _in_folder_of(self, label: str, written: str) -> str | None:
        fits = self.finder.fitting(f"{label}/{written}") if label else []
        return fits[0] if len(fits) == 1 else None

    def _size(self, file: str | None) -> tuple[int, int] | None:
        from pipeline_alex.images.decode import upright_size

        return upright_size(self.finder.root / file) if file else None


def _place_above(folder: str) -> Place:
    return Place(split=next(filter(None, map(split_named, reversed(folder.split("/")))), ""))


def _listing(columns: list[Column]) -> str:
    names = ", ".join(repr(column.name) for column in columns[:4])
    return names + (f" and {len(columns) - 4} more" if len(columns) > 4 else "")
