"""From one table to entries: a row for each image, or for each A,B pair."""

import os
from dataclasses import dataclass, field

from pipeline_alex.config.schema import Format, IndexSettings, Named, listed
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.boxes import read_boxes
from pipeline_alex.dataset.layouts.columns import PRODUCTS, Columns, is_flag, is_true, repeats
from pipeline_alex.dataset.layouts.exports import OF_THE_EXPORT, Export
from pipeline_alex.dataset.layouts.finder import Finder, is_url
from pipeline_alex.dataset.layouts.label_files import lines_column, read_label_names, stem_of
from pipeline_alex.dataset.layouts.labels import LabelReader, check_one_row, one_for_each_image
from pipeline_alex.dataset.layouts.pairs import read_pairs
from pipeline_alex.dataset.layouts.places import Place, place_named, split_named
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.layouts.shops import SHOPS
from pipeline_alex.dataset.layouts.spellings import is_no_value
from pipeline_alex.dataset.tables import HEAD_ROWS, LIST_SUFFIXES, Column, Table, header_key
from pipeline_alex.dataset.tags import NO_TAGS
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed, counted

_LONGEST_CELL = 1000  # of those that travel with the image
_VERDICTS = ("confidence", "present", "value")


@dataclass
class Source:
    """A table or list, how to read it, and then what it says."""

    name: str
    table: Table
    named: Named
    format: Format = "plain"
    is_list: bool = False
    files: list[str] = field(default_factory=list)  # that it is made from, if they are many
    entries: list[Entry] = field(default_factory=list)
    found: int = 0  # how many of them are files here
    detail: str = ""
    separator: str = ""  # that was found between its tags
    folds: dict[str, str] = field(default_factory=dict)

    @property
    def is_pairs(self) -> bool:
        return bool(self.named.get("a") and self.named.get("b"))

    @property
    def has_labels(self) -> bool:
        return self.is_pairs or any(entry.label for entry in self.entries)

    @property
    def label_key(self) -> str:
        return header_key(name) if isinstance(name := self.named.get("label"), str) else ""

    @property
    def shop(self) -> str:
        return SHOPS[self.format].title if self.format in SHOPS else ""

    @property
    def stem(self) -> str:
        return "" if self.files else stem_of(self.name)

    @property
    def base(self) -> str:
        return "" if self.format == "label_files" else os.path.dirname(self.name)


class TableReader:
    def __init__(
        self, source: Source, finder: Finder, settings: IndexSettings, kind: LabelKind
    ) -> None:
        self.source, self.finder, self.settings, self.kind = source, finder, settings, kind
        self.place = place_named(source.stem)
        if not self.place.is_marked:
            self.place = finder.places.get(source.base) or _place_above(source.base)
        self.table, named, separator = source.table, dict(source.named), settings.separator
        if shop := SHOPS.get(source.format):
            export = Export(self.table, shop, named, kind)
            self.table = export.photo_table()
            named = {meaning: n for meaning, n in named.items() if meaning not in OF_THE_EXPORT}
            named["path"] = export.path
            if kind != "item":
                named.setdefault("group", export.item.name)
            if shop.kept != "*":
                named.setdefault("split", None)
                separator = separator or "|"
        elif source.format == "class_lists":
            separator = "none"
        label = named.get("label")
        if source.is_list and isinstance(label, str) and label.lower().endswith(LIST_SUFFIXES):
            self.table = self._with_lines_of(label)
        self.columns, self.separator = Columns(self.table, named), separator

    def read(self) -> Source:
        source = self.source
        source.entries, source.found, source.folds = [], 0, {}
        if source.is_pairs:
            source.entries = read_pairs(self.columns, self._places(), self.finder, source.base)
            source.found = sum(self.finder.exists(entry.file) for entry in source.entries)
        elif paths := self.columns.all("path"):
            self._read_rows(paths)
        else:
            raise PipelineError(
                f"index.columns.path does not name a column of {source.name}. Add it."
            )
        meanings = [f"{m} from {_listing(listed(n))}" for m, n in source.named.items() if n]
        if source.separator and not source.shop:
            meanings.append(f"{source.separator!r} separates the tags")
        if kept := {name: 0 for entry in source.entries[:HEAD_ROWS] for name in entry.columns}:
            meanings.append(f"also kept: {', '.join(kept)}")
        shop = f" ({source.shop})" if source.shop else ""
        images = counted(len({(entry.file, entry.box) for entry in source.entries}), "image")
        source.detail = f"{source.name}{shop} names {images}: {'; '.join(meanings)}"
        return source

    def _with_lines_of(self, name: str) -> Table:
        """Labels may come line by line from `train_labels.txt`, beside `train_images.txt`."""
        labels = lines_column(self.finder.root / name, name, self.settings.encoding)
        if len(labels.values) != len(self.table.lines):
            raise PipelineError(
                f"{self.finder.root / name} has {counted(len(labels.values), 'line')} for the "
                f"{len(self.table.lines):,} images of {self.source.name}. Make them as long."
            )
        return Table(self.table.path, [*self.table.columns, labels], self.table.lines)

    def _places(self) -> list[Place]:
        """Each row's split and role: by its cells, or else by the table's name."""
        blank = self.table.cells()
        splits, roles = self.columns.split_cells() or blank, self.columns.role_cells() or blank
        cells = list(zip(splits, roles, strict=True))
        distinct, places = dict.fromkeys(cells), {}
        has_train = any(split_named(split) == "train" for split, _ in distinct)
        if has_train and self.place.split != "train":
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

    def _labels(self) -> list[str] | None:
        file, names = self.settings.label_names, {}
        if file:
            names = read_label_names(self.finder.root / file, self.settings.encoding)
        reader = LabelReader(self.columns, self.kind, self.separator, names, file or "")
        labels = reader.labels()
        self.source.separator = reader.separators.pop() if len(reader.separators) == 1 else ""
        return labels

    def _denied_rows(self, paths: Column) -> set[int]:
        """With a row for each image and label, as in Open Images, a 0 says "not this one"."""
        verdicts, labels = self.table.named(*_VERDICTS), self.columns.all("label")
        if not (verdicts and len(labels) == 1 and verdicts not in labels):
            return set()
        if not (is_flag(verdicts) and repeats(paths)):
            return set()
        return {row for row, cell in enumerate(verdicts.values) if cell and not is_true(cell)}

    def _read_rows(self, paths: list[Column]) -> None:
        source, columns, finder = self.source, self.columns, self.finder
        labels, places, denied = self._labels(), self._places(), self._denied_rows(paths[0])
        if labels and denied:
            labels = [NO_TAGS if row in denied else label for row, label in enumerate(labels)]
        variant, fold, ids = columns.one("variant"), columns.one("fold"), columns.one("id")
        group = columns.one("group") if self.kind == "item" else columns.group()
        wanted = [
            (row, (written, place.split))
            for row, place in enumerate(places)
            if self.kind == "tag" or row not in denied
            for column in paths
            for written in finder.images_in(column.values[row])
        ]
        found = finder.find_all((each for _, each in wanted), source.base)
        boxes = read_boxes(
            columns, lambda row: self._size(found.get((paths[0].values[row], places[row].split)))
        )
        others = [c for c in columns.others if not (source.is_list and c.name == "id")]
        if variant and source.shop:  # people search by colour
            others.append(variant)
        # Where a row has several photos, it is a product.
        firsts: dict[int, str] = {}
        rows_are_groups = self.kind != "item" and not group and "group" not in columns.named
        rows_are_groups &= len({row for row, _ in wanted}) < len(wanted)
        for row, each in wanted:
            label, place = composed(labels[row]) if labels else "", places[row]
            file = found.get(each) or self._in_folder_of(label, each[0])
            entry = Entry(file or finder.as_written(each[0]), label, place.split, role=place.role)
            if file:
                source.found += 1
                if "split" not in columns.named and (around := finder.place(file)).is_marked:
                    entry.split, entry.role = entry.split or around.split, entry.role or around.role
            elif is_url(each[0]):
                entry.file = entry.url = each[0]
            elif label and len(fits := finder.fitting(entry.file)) > 1:
                entry.set_aside("missing", f"several files fit it, such as {fits[0]} and {fits[1]}")
            if not label:
                blank = f"{source.name}, line {self.table.lines[row]} has no label"
                is_list = source.is_list and not source.files
                entry.set_aside(
                    "unlabelled", blank if is_list else "its row in the table has no label"
                )
            if variant:
                entry.variant = composed(variant.values[row])
            if group and not is_no_value(group.values[row], "item"):
                entry.group = composed(group.values[row])
            elif rows_are_groups:
                entry.group = firsts.setdefault(row, entry.path)
            if fold and fold.values[row].removesuffix(".0") not in ("", "-1"):
                source.folds[entry.file] = fold.values[row].removesuffix(".0")
            if boxes:
                entry.box = boxes[row]
            if others:
                entry.columns = {
                    c.name: c.values[row][:_LONGEST_CELL] for c in others if c.values[row]
                }
            if ids:
                finder.aliases[ids.values[row]] = entry.file
            source.entries.append(entry)
        if self.kind == "tag":
            # Products' rows are united only after the pictures that many share are set aside.
            source.entries = one_for_each_image(source.entries, and_product=True)
            source.found = min(source.found, len(source.entries))
        elif self.kind == "class" and not (
            source.shop or source.label_key in PRODUCTS or rows_are_groups
        ):
            check_one_row(source.entries, str(finder.root / source.name))

    def _in_folder_of(self, label: str, written: str) -> str | None:
        fits = self.finder.fitting(f"{label}/{written}") if label else []
        return fits[0] if len(fits) == 1 else None

    def _size(self, file: str | None) -> tuple[int, int] | None:
        from pipeline_alex.images.decode import upright_size

        return upright_size(self.finder.root / file) if file else None


def _place_above(folder: str) -> Place:
    return Place(split=next(filter(None, map(split_named, reversed(folder.split("/")))), ""))


def _listing(names: list[str]) -> str:
    return ", ".join(map(repr, names[:4])) + (f" and {len(names) - 4} more" if names[4:] else "")
