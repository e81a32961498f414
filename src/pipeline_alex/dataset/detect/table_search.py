"""Finding the tables, lists and label files that describe the images, wherever they lie."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from pipeline_alex.config.schema import IndexSettings, Meaning, Named, listed
from pipeline_alex.dataset.detect.headers import (
    ColumnChooser,
    choose_box,
    choose_images,
    choose_splits,
    option,
    own_ids,
)
from pipeline_alex.dataset.detect.label_columns import LABEL_HEADERS, choose_label
from pipeline_alex.dataset.detect.shops import (
    export_chooser,
    links_to_parents,
    shop_by_headers,
    shop_of,
)
from pipeline_alex.dataset.layouts import read_without_tables
from pipeline_alex.dataset.layouts.columns import PAIR_HEADERS, PATH_HEADERS, PRODUCT_HEADERS
from pipeline_alex.dataset.layouts.finder import ImageFinder, looks_like_image
from pipeline_alex.dataset.layouts.label_files import LABEL_FILE_SUFFIXES, image_of, stem_of
from pipeline_alex.dataset.layouts.label_schema import SCHEMAS, LabelKind
from pipeline_alex.dataset.layouts.open_tables import (
    files_named,
    no_rows,
    open_table,
    without_outdated,
)
from pipeline_alex.dataset.layouts.path_info import (
    are_storage_folders,
    parse_name,
    split_named,
    words,
)
from pipeline_alex.dataset.layouts.shop_formats import SHOPS
from pipeline_alex.dataset.layouts.table_reader import TableReader, TableSource
from pipeline_alex.dataset.setting_question import SettingQuestion
from pipeline_alex.dataset.tables import (
    HEAD_ROWS,
    LIST_SUFFIXES,
    TABLE_SUFFIXES,
    Table,
    TableColumn,
    check_size,
    header_key,
)
from pipeline_alex.dataset.walk import NO_STAMP, has_image_suffix
from pipeline_alex.errors import PipelineError

ONLY_TABLES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")
_NEEDS = "a path column with a label or item column, or the columns A and B"
_MOST_FOLDERS, _MOST_LISTS = 100, 5000  # at one depth. More are notes on images or products.
_OUR_HEADERS = (("path", "label", "confidence"), ("path", "group"), ("action", "target", "value"))
_NAMED: tuple[Meaning, ...] = ("path", "label", "a", "b")
_SALES = ("customerid", "orderid", "transactionid", "userid", "reviewid")


@dataclass(eq=False)
class CandidateTable:
    """A file that names images, with its columns so far."""

    source: TableSource
    chooser: ColumnChooser
    export_columns: Named = field(default_factory=dict)
    row_is_product: bool = False


class TableSearch:
    """Tries each file that could be a table, and keeps those that name the images in `found`."""

    def __init__(self, finder: ImageFinder, settings: IndexSettings, kind: LabelKind) -> None:
        self.finder, self.settings, self.kind = finder, settings, kind
        self.schema = SCHEMAS[kind]
        self.found: list[CandidateTable] = []
        self.rest: list[str] = []  # the files that name no image
        self.label_files: list[str] = []  # each is named after an image
        self.notes: list[str] = []
        self.folders = read_without_tables(finder, settings)
        # By file, unless the folders are only where the photos are stored.
        self.folder_labels: dict[str, str] = {}
        if self.folders and settings.layout not in ("table", "lists"):
            labels = {entry.file: entry.label for entry in self.folders.entries if entry.used}
            if settings.layout != "auto" or not are_storage_folders(labels):
                self.folder_labels = labels

    @property
    def labelled(self) -> list[CandidateTable]:
        return [candidate for candidate in self.found if candidate.source.has_labels]

    @property
    def without_labels(self) -> str:
        """What follows if no table gives any."""
        example = min(self.folder_labels.values(), default="")
        return f"the folders give the labels, such as {example!r}" if example else "they have none"

    def run(self) -> None:
        names = self._names()
        self.rest += [name for name in names if not self._try(name)]
        if self.finder.can_list_folder and not any(
            candidate.source.found for candidate in self.found
        ):
            self.finder.list_folder()
            self.found.clear()
            self.rest = [name for name in names if not self._try(name)]
        self._join_by_ids()
        kept = {
            source.name
            for source in without_outdated([candidate.source for candidate in self.found])
        }
        self.found = [candidate for candidate in self.found if candidate.source.name in kept]
        if not self.settings.table:
            self._drop_irrelevant()
        elif not (self.found or self.label_files or self.settings.columns.get("path")):
            raise self._no_path_column(names[0])

    def _no_path_column(self, name: str) -> PipelineError:
        table, _ = self.open(name, head=True)
        options = [option("path", column) for column in table.columns if column.key]
        if not (options and table.lines):
            return PipelineError(f"{table.path} has no rows under a header of {_NEEDS}. Add them.")
        text = f"No column of {table.path} names the files here, or has a header such as path."
        return SettingQuestion(text, options, takes_several=True)

    def _drop_irrelevant(self) -> None:
        """A table that names no file here counts only where nothing else does."""
        if not any(candidate.source.entries for candidate in self.found):
            for candidate in [] if self.folder_labels else self.found:
                if candidate.source.name.lower().endswith(ONLY_TABLES):
                    raise no_rows(self.finder.root / candidate.source.name)
            self.rest += [candidate.source.name for candidate in self.found]
            self.found = []
        is_any_found = any(candidate.source.found for candidate in self.found)
        if not (is_any_found or self.folder_labels):
            return
        for candidate in list(self.found):
            source = candidate.source
            may_fetch = self.settings.download or (source.shop and not is_any_found)
            is_remote = may_fetch and any(entry.url for entry in source.entries)
            if not (source.found or is_remote or (is_any_found and split_named(source.stem))):
                self.found.remove(candidate)
                self.notes += [
                    f"{source.name} is not used: it names absent files, as {entry.path}."
                    for entry in source.entries[:1]
                ]

    def open(self, name: str, *, head: bool) -> tuple[Table, bool]:
        rank = partial(self._header_rank, name.lower().endswith(LIST_SUFFIXES))
        return open_table(name, self.finder, self.settings, self.schema, rank, _NEEDS, head=head)

    def candidate(self, source: TableSource) -> CandidateTable | None:
        """With the columns that leave no doubt, if it names images."""
        asked, form = dict(self.settings.columns), self.settings.format
        table, chooser = source.table, ColumnChooser(source.table, dict(self.settings.columns))
        if source.format != "plain" or source.is_list:
            form = "plain"
        elif form == "auto" and "path" not in asked:
            form = shop_of(table) or "auto"
        elif form in SHOPS and form != "products" and len(self.settings.tables) > 1:
            form = shop_of(table) or "plain"
        if form not in SHOPS or form == "products":
            if not choose_images(chooser, self.finder, source.base, parse_name(source.stem).split):
                return None
            if form == "auto" and "path" in chooser.named and links_to_parents(chooser, self.kind):
                form = "products"
            asked |= {"path": chooser.named.get("path")}
        candidate = CandidateTable(source, chooser)
        if form in SHOPS:
            source.format = form
            candidate.export_columns, candidate.chooser = export_chooser(
                table, form, asked, self.kind
            )
        if source.format not in SHOPS or source.format == "products":
            self._choose_the_rest(candidate)
        return candidate

    def read(self, candidate: CandidateTable) -> CandidateTable:
        candidate.source.named = candidate.chooser.named | candidate.export_columns
        TableReader(candidate.source, self.finder, self.settings, self.schema).read()
        return candidate

    def _choose_the_rest(self, candidate: CandidateTable) -> None:
        chooser = candidate.chooser
        chooser.table = _rows_with_images(chooser.table, chooser.columns("path"))
        if paths := chooser.columns("path"):
            cells = paths[0].values[:HEAD_ROWS]
            candidate.row_is_product = len(paths) > 1 or any(
                self.finder.images_in(c)[1:] for c in cells
            )
        if [column.name for column in chooser.free()] == ["key"]:  # as in {"train": [], "val": []}
            choose_splits(chooser)
        if paths:
            choose_label(chooser, self.kind, candidate.row_is_product)
            chooser.one("variant", ("variant",))
            choose_box(chooser)
        choose_splits(chooser)

    def _names(self) -> list[str]:
        """The files to try, shallowest first."""
        finder, settings = self.finder, self.settings
        if settings.table:
            names = list({n: 0 for name in settings.tables for n in files_named(name, finder)})
        else:
            suffixes = {"lists": LIST_SUFFIXES, "table": TABLE_SUFFIXES + LABEL_FILE_SUFFIXES}.get(
                settings.layout, (*LIST_SUFFIXES, *TABLE_SUFFIXES, *LABEL_FILE_SUFFIXES)
            )
            names = [name for name in finder.files if name.lower().endswith(suffixes)]
        self.label_files = [name for name in names if self._is_label_file(name)]
        if len(self.label_files) < 2:
            self.label_files = []
        by_depth, taken = defaultdict(list), set(self.label_files)
        for name in names:
            if name not in taken:
                by_depth[name.count("/")].append(name)
        names = []
        for _, found in sorted(by_depth.items()):
            folders = {os.path.dirname(name) for name in found}
            if not settings.table and (len(folders) > _MOST_FOLDERS or len(found) > _MOST_LISTS):
                self.rest += found[-1:]
                found = [name for name in found if split_named(stem_of(name))]
            names += found
        return names

    def _is_label_file(self, name: str) -> bool:
        stem = stem_of(name)
        if split_named(stem) or stem.lower() in ("labels", "data", "metadata"):
            return False
        return name.lower().endswith(LABEL_FILE_SUFFIXES) and bool(image_of(name, self.finder))

    def _try(self, name: str) -> bool:
        """Adds the file to `found` if it describes the images. False if nothing was made of it."""
        path, asked = self.finder.root / name, bool(self.settings.table)
        if name.lower().endswith((".yaml", ".yml")) and not asked:
            return False
        if "submission" in name.lower().rpartition("/")[2] and not asked:
            self.notes.append(f"{name} is taken for a form to fill in, so it was not read.")
            return True
        if self.finder.files.get(name) == NO_STAMP:
            raise PipelineError(f"{path} is a link to nothing. Mount its disk, or delete the link.")
        is_expected = asked or ("/" not in name and bool(split_named(stem_of(name))))
        if is_expected:
            check_size(path)
        try:
            head, is_list = self.open(name, head=True)
        except (PipelineError, OSError):
            is_needed = not self.folder_labels or self.mentions_images(name)
            if is_expected or (name.lower().endswith(ONLY_TABLES) and is_needed):
                raise
            return False
        keys = tuple(column.key for column in head.columns)
        if not asked and any(keys[:3] == ours for ours in _OUR_HEADERS):
            self.notes.append(f"{name} is pipeline-alex's own output, so it was not read.")
            return True
        is_list_anyway = is_expected and name.lower().endswith(LIST_SUFFIXES)
        if not self._names_images(name, head):
            return False
        if is_list and not is_list_anyway and not self._is_about_these(name, head):
            return False
        if (
            not asked
            and set(keys) & set(_SALES)
            and not set(keys) & LABEL_HEADERS.difference(PRODUCT_HEADERS)
        ):
            self.notes.append(f"{name} lists sales or reviews, so it was not read.")
            return True
        table, is_list = self.open(name, head=False)
        if (candidate := self.candidate(TableSource(name, table, {}, is_list=is_list))) is None:
            return False
        source = self.read(candidate).source
        if is_expected or not (source.found and self._fits_by_chance(source)):
            self.found.append(candidate)
        return True

    def _names_images(self, name: str, head: Table) -> bool:
        asked = self.settings.columns
        if self.settings.format in SHOPS or ("path" not in asked and shop_of(head)):
            return True
        base, split = os.path.dirname(name), parse_name(stem_of(name)).split
        return choose_images(ColumnChooser(head, asked), self.finder, base, split)

    def _is_about_these(self, name: str, head: Table) -> bool:
        """Prose mentions a file now and then. A list does so on most lines."""
        paths = head.named("path")
        if paths is None or head.columns[0] is not paths:
            return True
        wanted = [(cell, parse_name(stem_of(name)).split) for cell in paths.values if cell]
        found = set(self.finder.find_all(wanted, os.path.dirname(name)).values())
        are_all_images = 1 < len(paths.values) == sum(map(looks_like_image, paths.values))
        return len(found) > 0.5 * len(set(paths.values)) or are_all_images

    def _fits_by_chance(self, source: TableSource) -> bool:
        """`0 hat`, `1 shoe` is not about 0.jpg and 1.jpg, and nor is a table of prices."""
        finder, entries = self.finder, source.entries
        cells = (cell for column in source.table.columns for cell in column.values[:10])
        if parse_name(source.stem).has_split_or_role or any(map(looks_like_image, cells)):
            return False
        found = [entry.file for entry in entries if entry.file in finder.files]
        trainable = sum(finder.folder_info(name).split != "test" for name in finder.images)
        if len(found) > trainable / 2 or not all(stem_of(file).isdigit() for file in found):
            return False
        labels = {entry.label for entry in entries}
        return source.is_list or not source.label_key or len(labels) in (len(entries), 1)

    def _join_by_ids(self) -> None:
        """As in `images.txt` with `image_class_labels.txt`, or `images.csv` with the listings."""
        with_ids = [
            (ids, candidate) for candidate in self.found if (ids := own_ids(candidate.chooser))
        ]
        unresolved = [candidate for candidate in self.found if not candidate.source.found]
        if not with_ids or not (self.rest or unresolved):
            return
        ids, id_table = max(with_ids, key=lambda pair: (pair[1].source.found, len(pair[0].values)))
        id_table.chooser.take("id", [ids])
        self.read(id_table)
        is_joined = False
        for name in self.rest + [
            candidate.source.name for candidate in unresolved if candidate is not id_table
        ]:
            if candidate := self._by_ids(name):
                self.found = [other for other in self.found if other.source.name != name] + [
                    candidate
                ]
                self.rest, is_joined = [other for other in self.rest if other != name], True
        if not is_joined:
            del id_table.chooser.named["id"]
            self.finder.aliases = {}
            id_table.source.named.pop("id")

    def _by_ids(self, name: str) -> CandidateTable | None:
        """The file as a table, if it names the images by the ids that another table gave them."""
        name_words, is_split = (
            set(words(stem_of(name))),
            parse_name(stem_of(name)).has_split_or_role,
        )
        has_telling_name = is_split or name_words & {
            "label",
            "labels",
            "class",
            "split",
            "partition",
        }
        if name.lower().endswith((".yaml", ".yml")) or (
            name.lower().endswith(LIST_SUFFIXES) and not has_telling_name
        ):
            return None
        with suppress(OSError):
            try:
                if not self._names_images(name, self.open(name, head=True)[0]):
                    return None
            except PipelineError:
                return None
            table, is_list = self.open(name, head=False)
            if candidate := self.candidate(TableSource(name, table, {}, is_list=is_list)):
                source = self.read(candidate).source
                files = {entry.file for entry in source.entries}
                are_numbers = all(alias.isdigit() for alias in self.finder.aliases)
                if not are_numbers:
                    return candidate if source.found else None
                # Small numbers may fit by chance, so all must.
                is_whole = is_split or len(files) > 0.9 * len(self.finder.aliases)
                all_fit = len(files) == len(source.entries) == source.found
                return candidate if is_whole and all_fit else None
        return None

    def _header_rank(self, is_text: bool, cells: list[str], following: list[str]) -> int:
        """A `HeaderRank`, from 4 for known path and label headers down to -1 for a row of data."""
        if any(map(looks_like_image, cells)):
            return -1
        keys = set(map(header_key, cells)) - {""}
        named = {m: set(map(header_key, listed(self.settings.columns.get(m)))) for m in _NAMED}
        has_path, has_label = (
            keys & {*PATH_HEADERS, *named["path"]},
            keys & {*LABEL_HEADERS, *named["label"]},
        )
        is_pairs = keys & {*PAIR_HEADERS[0], *named["a"]} and keys & {*PAIR_HEADERS[1], *named["b"]}
        if (has_path and has_label) or is_pairs or shop_by_headers(keys):
            return 4
        if len(keys) < 2:
            return int(bool(has_path) and len(following) == 1 and has_image_suffix(following[0]))
        if has_path or "id" in keys:
            return 3
        if any(cell.replace(".", "").isdigit() or self._is_image(cell) for cell in cells):
            return -1 if any(map(self._is_image, cells)) else 0
        return 2 if has_label or any(map(self._is_image, following)) else int(not is_text)

    def _is_image(self, cell: str) -> bool:
        return looks_like_image(cell) or bool(cell and self.finder.ending_in(cell))

    def mentions_images(self, name: str) -> bool:
        with suppress(OSError), (self.finder.root / name).open("rb") as file:
            text = file.read(1 << 16).replace(b"\0", b"").decode(errors="replace")
            found = {word for word in re.findall(r"[\w.-]+", text) if has_image_suffix(word)}
            return sum(bool(self.finder.ending_in(word)) for word in found) > 1
        return False


def _rows_with_images(table: Table, paths: list[TableColumn]) -> Table:
    if not paths or all(paths[0].values):
        return table
    rows = [row for row in range(len(table.lines)) if any(c.values[row] for c in paths)]
    columns = [TableColumn(c.name, [c.values[row] for row in rows]) for c in table.columns]
    return Table(table.path, columns, [table.lines[row] for row in rows])
