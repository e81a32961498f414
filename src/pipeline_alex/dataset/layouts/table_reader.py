"""From one table to entries: a row for each image, or for each A,B pair."""

import os
from dataclasses import dataclass, field

from pipeline_alex.config.schema import Format, IndexSettings, Named, listed
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.boxes import read_boxes
from pipeline_alex.dataset.layouts.cell_values import is_missing_id
from pipeline_alex.dataset.layouts.columns import (
    PRODUCT_HEADERS,
    ColumnMap,
    has_repeats,
    is_flag,
    is_true,
)
from pipeline_alex.dataset.layouts.finder import ImageFinder, is_url
from pipeline_alex.dataset.layouts.label_files import lines_column, read_label_names, stem_of
from pipeline_alex.dataset.layouts.label_parser import LabelParser, check_one_row
from pipeline_alex.dataset.layouts.label_schema import LabelSchema
from pipeline_alex.dataset.layouts.pairs import read_pairs
from pipeline_alex.dataset.layouts.path_info import PathInfo, parse_name, split_named
from pipeline_alex.dataset.layouts.shop_exports import EXPORT_COLUMNS, ShopExport
from pipeline_alex.dataset.layouts.shop_formats import SHOPS
from pipeline_alex.dataset.layouts.shop_photos import photo_table
from pipeline_alex.dataset.tables import HEAD_ROWS, LIST_SUFFIXES, Table, TableColumn, header_key
from pipeline_alex.dataset.tags import NO_TAGS
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box
from pipeline_alex.text import composed, counted

_LONGEST_CELL = 1000  # in a metadata column
_VERDICTS = ("confidence", "present", "value")


@dataclass
class TableSource:
    """A table or list and how to read it. `TableReader` fills in `entries` and the rest."""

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
        self, source: TableSource, finder: ImageFinder, settings: IndexSettings, schema: LabelSchema
    ) -> None:
        self.source, self.finder, self.settings, self.schema = source, finder, settings, schema
        self.info = parse_name(source.stem)
        if not self.info.has_split_or_role:
            self.info = finder.folder_infos.get(source.base) or _split_above(source.base)
        self.table, named, separator = source.table, dict(source.named), settings.separator
        self.export: ShopExport | None = None
        # After `read`: the row of `table` that each entry came from, before any were merged.
        self.rows: list[int] = []
        self.row_entries: list[Entry] = []
        if shop := SHOPS.get(source.format):
            self.export = export = ShopExport(self.table, shop, named, schema)
            self.table = photo_table(export)
            named = {meaning: n for meaning, n in named.items() if meaning not in EXPORT_COLUMNS}
            named["path"] = export.path
            if not schema.is_product_id:
                named.setdefault("group", export.item.name)
            if shop.metadata_headers != "*":
                named.setdefault("split", None)
                separator = separator or "|"
        elif source.format == "class_lists":
            separator = "none"
        label = named.get("label")
        if source.is_list and isinstance(label, str) and label.lower().endswith(LIST_SUFFIXES):
            self.table = self._with_lines_of(label)
        self.columns, self.separator = ColumnMap(self.table, named), separator

    def read(self) -> TableSource:
        source = self.source
        source.entries, source.found, source.folds = [], 0, {}
        if source.is_pairs:
            source.entries = read_pairs(self.columns, self._row_infos(), self.finder, source.base)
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

    def _row_infos(self) -> list[PathInfo]:
        """Each row's split and role: by its cells, or else by the table's name."""
        blank = self.table.cells()
        splits, roles = self.columns.split_cells() or blank, self.columns.role_cells() or blank
        cells = list(zip(splits, roles, strict=True))
        distinct, infos = dict.fromkeys(cells), {}
        has_train = any(split_named(split) == "train" for split, _ in distinct)
        if has_train and self.info.split != "train":
            self.info = PathInfo(role=self.info.role)  # as in `list_eval_partition.txt`
        for split, role in distinct:
            by_split, by_role = parse_name(split), parse_name(role)
            problem = ""
            if split and not by_split.has_split_or_role:
                problem = (
                    f"{split!r} is not a split. Write train, val or test, or leave it empty. "
                    "If that column is no split, set index.columns.split to null."
                )
            elif role and not by_role.has_split_or_role:
                problem = f"{role!r} is not a role. Write query, gallery or nothing."
            if problem:
                raise PipelineError(f"{self.table.location(cells.index((split, role)))}: {problem}")
            infos[split, role] = PathInfo(
                split=by_split.split or by_role.split or self.info.split,
                role=by_role.role or by_split.role or self.info.role,
            )
        return [infos[pair] for pair in cells]

    def _labels(self) -> list[str] | None:
        file, names = self.settings.label_names, {}
        if file:
            names = read_label_names(self.finder.root / file, self.settings.encoding)
        reader = LabelParser(self.columns, self.separator, names, file or "")
        labels = reader.read(self.schema)
        self.source.separator = reader.separators.pop() if len(reader.separators) == 1 else ""
        return labels

    def _negative_rows(self, paths: TableColumn) -> set[int]:
        """With a row for each image and label, as in Open Images, a 0 says "not this one"."""
        verdicts, labels = self.table.named(*_VERDICTS), self.columns.all("label")
        if not (verdicts and len(labels) == 1 and verdicts not in labels):
            return set()
        if not (is_flag(verdicts) and has_repeats(paths)):
            return set()
        return {row for row, cell in enumerate(verdicts.values) if cell and not is_true(cell)}

    def _read_rows(self, paths: list[TableColumn]) -> None:
        source, finder, schema = self.source, self.finder, self.schema
        labels, infos = self._labels(), self._row_infos()
        negative = self._negative_rows(paths[0])
        if labels and negative:
            labels = [NO_TAGS if row in negative else label for row, label in enumerate(labels)]
        skipped = set() if schema.is_multi_label else negative
        images = [
            (row, written)
            for row in range(len(infos))
            if row not in skipped
            for column in paths
            for written in finder.images_in(column.values[row])
        ]
        files = finder.find_all(
            ((written, infos[row].split) for row, written in images), source.base
        )
        rows = [row for row, _ in images]
        for row, written in images:
            label, info = composed(labels[row]) if labels else "", infos[row]
            file = files.get((written, info.split))
            source.entries.append(self._entry(row, written, file, label, info))

        boxes = read_boxes(
            self.columns,
            lambda row: self._size(files.get((paths[0].values[row], infos[row].split))),
        )
        self._add_other_cells(rows, boxes)
        self.rows, self.row_entries = rows, source.entries
        rows_are_products = self._add_groups(rows)
        # Different products' rows are merged only after the pictures that many share are set aside.
        source.entries = schema.merge_rows(source.entries, per_product=True)
        source.found = min(source.found, len(source.entries))
        may_share_photos = source.shop or source.label_key in PRODUCT_HEADERS or rows_are_products
        if schema.is_class and not may_share_photos:
            check_one_row(source.entries, schema, str(finder.root / source.name))

    def _entry(self, row: int, written: str, file: str | None, label: str, info: PathInfo) -> Entry:
        """`written` is the path in the table, and `file` is the one that it was resolved to."""
        source, finder = self.source, self.finder
        file = file or self._in_folder_of(label, written)
        entry = Entry(file or finder.as_written(written), label, info.split, role=info.role)
        if file:
            source.found += 1
            if "split" not in self.columns.named:
                folder = finder.folder_info(file)
                entry.split, entry.role = entry.split or folder.split, entry.role or folder.role
        elif is_url(written):
            entry.file = entry.url = written
        elif label and len(fits := finder.ending_in(entry.file)) > 1:
            entry.set_aside("missing", f"several files fit it, such as {fits[0]} and {fits[1]}")
        if not label:
            reason = "its row in the table has no label"
            if source.is_list and not source.files:
                reason = f"{source.name}, line {self.table.lines[row]} has no label"
            entry.set_aside("unlabelled", reason)
        return entry

    def _add_other_cells(self, rows: list[int], boxes: list[Box | None] | None) -> None:
        """Gives each entry its row's variant, fold, box, id and metadata."""
        source, columns = self.source, self.columns
        variant, fold, ids = columns.one("variant"), columns.one("fold"), columns.one("id")
        metadata = [c for c in columns.others if not (source.is_list and c.name == "id")]
        if variant and source.shop:  # people search by colour
            metadata.append(variant)
        for row, entry in zip(rows, source.entries, strict=True):
            if variant:
                entry.variant = composed(variant.values[row])
            if fold and (number := fold.values[row].removesuffix(".0")) not in ("", "-1"):
                source.folds[entry.file] = number
            if boxes:
                entry.box = boxes[row]
            if metadata:
                entry.columns = {
                    c.name: c.values[row][:_LONGEST_CELL] for c in metadata if c.values[row]
                }
            if ids:
                self.finder.aliases[ids.values[row]] = entry.file

    def _add_groups(self, rows: list[int]) -> bool:
        """Keeps a product's photos in one split. Returns whether each row counts as a product."""
        columns, entries = self.columns, self.source.entries
        if self.schema.is_product_id:  # the label does so already
            group, may_group_rows = columns.one("group"), False
        else:
            group, may_group_rows = columns.group(), "group" not in columns.named
        if group:
            for row, entry in zip(rows, entries, strict=True):
                if not is_missing_id(group.values[row]):
                    entry.group = composed(group.values[row])
            return False
        has_several_photos_in_a_row = len(set(rows)) < len(rows)
        if not (may_group_rows and has_several_photos_in_a_row):
            return False
        first_paths: dict[int, str] = {}
        for row, entry in zip(rows, entries, strict=True):
            entry.group = first_paths.setdefault(row, entry.path)
        return True

    def _in_folder_of(self, label: str, written: str) -> str | None:
        fits = self.finder.ending_in(f"{label}/{written}") if label else []
        return fits[0] if len(fits) == 1 else None

    def _size(self, file: str | None) -> tuple[int, int] | None:
        from pipeline_alex.images.decode import upright_size

        return upright_size(self.finder.root / file) if file else None


def _split_above(folder: str) -> PathInfo:
    return PathInfo(split=next(filter(None, map(split_named, reversed(folder.split("/")))), ""))


def _listing(names: list[str]) -> str:
    return ", ".join(map(repr, names[:4])) + (f" and {len(names) - 4} more" if names[4:] else "")
