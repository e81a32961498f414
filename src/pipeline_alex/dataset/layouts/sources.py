"""Finding the tables and lists that name the images, wherever they lie."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.layouts.finder import Finder, looks_like_image
from pipeline_alex.dataset.layouts.headers import LABELS, PAIR, PATHS
from pipeline_alex.dataset.layouts.lists import read_list
from pipeline_alex.dataset.layouts.places import is_container, place_named, split_named, words
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.layouts.shops import shop_of
from pipeline_alex.dataset.layouts.table import Source, TableReader
from pipeline_alex.dataset.tables import (
    LIST_SUFFIXES,
    TABLE_SUFFIXES,
    NoHeader,
    Table,
    check_size,
    header_key,
    read_table,
    table_text,
)
from pipeline_alex.dataset.walk import NO_STAMP, has_image_suffix
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import composed

_UNREAD_SUFFIXES = (".xml", ".yaml", ".yml", ".xls", ".ods", ".mat")
_ONLY_TABLES = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")
_NEEDS = "a path column with a label or item column, or the columns A and B"
_MOST_AT_ONE_DEPTH = 100  # more are notes on single images or products
_SURE = 3


@dataclass
class Search:
    finder: Finder
    settings: IndexSettings
    kind: LabelKind
    known_labels: Collection[str]  # from the folders
    guesses_label: bool  # they give none that count
    sources: list[Source] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # a note for each that names images in vain

    def run(self) -> None:
        names = self._candidates()
        rest = [name for name in names if not self._try(name)]
        if self.finder.can_widen and not any(source.found for source in self.sources):
            self.finder.widen()
            self.sources.clear()
            rest = [name for name in names if not self._try(name)]
        if ids := max((source.ids for source in self.sources), key=len, default=None):
            self.finder.aliases = ids
            rest = [name for name in rest if not self._try_by_ids(name)]
        for source in self.sources:
            if source.is_list and not source.has_labels:
                self._label_line_by_line(source, rest)
        if (self.guesses_label or self.kind == "tag") and not any(
            s.has_labels for s in self.sources
        ):
            self._guess_labels()
        if self.settings.table and not self.sources:
            self._read(names[0], head=True, must_be_table=True)
            raise NoHeader(
                f"{self.finder.root / names[0]} has no header row that names {_NEEDS}, and no "
                "column of it names the files here. Name the columns in index.columns."
            )
        self.unread += [
            f"{name} mentions the images, but is not a table or list of them, so it was not read."
            for name in rest
            if self._mentions_images(name)
        ][:5]

    def _label_line_by_line(self, source: Source, names: list[str]) -> None:
        """From `train_labels.txt`, beside `train_images.txt`."""
        for name in names:
            said = set(words(_stem(name)))
            is_beside = os.path.dirname(name) == os.path.dirname(source.name)
            is_its = is_beside and place_named(_stem(name)) == place_named(source.stem)
            if (
                is_its
                and said & {"labels", "targets", "y"}
                and name.lower().endswith(LIST_SUFFIXES)
            ):
                text = table_text(self.finder.root / name, self.settings.encoding, head=False)
                labels = [composed(line.strip()) for line in text.strip().split("\n")]
                if len(labels) == len(source.entries) > len(set(labels)):
                    for entry, label in zip(source.entries, labels, strict=True):
                        entry.label_as(label)
                    source.detail += f"; label from the same line of {name}"

    def _guess_labels(self) -> None:
        """A list for each label, or else a column under any header."""
        files = [entry.file for source in self.sources for entry in source.entries]
        is_label = [
            s.is_list and not (place_named(s.stem).is_marked or is_container(s.stem))
            for s in self.sources
        ]
        if len(is_label) > 1 and all(is_label) and len(set(files)) == len(files):
            for source in self.sources:
                for entry in source.entries:
                    entry.label_as(composed(source.stem))
                source.detail += "; label from the list's name"
        else:
            self.sources = [self._read(s.name, head=False, guess=True).read() for s in self.sources]

    def check_all_read(self) -> None:
        """Images pass for unlabelled only where no table may have been meant to label them."""
        tables = [
            name
            for name in self._candidates()
            if name.lower().endswith(_ONLY_TABLES)
            or self._is_usual(name)
            or self.finder.files[name][0] == 0
        ]
        if self.unread or tables:
            cause = (self.unread or [f"{tables[0]} has no rows under a header of {_NEEDS}."])[0]
            raise NoHeader(
                f"images: nothing labels the images in {self.finder.root}. {cause} Name its "
                "columns in index.columns, or set index.layout to folders if they have no labels."
            )

    def _candidates(self) -> list[str]:
        root, files = self.finder.root, self.finder.files
        if asked := self.settings.table:
            if (root / asked).is_file():
                return [asked]
            if names := [n for n in files if fnmatchcase(n, asked) and not has_image_suffix(n)]:
                return names
            raise PipelineError(
                f"index.table: {root / asked} does not exist. Give its path from the image folder."
            )
        suffixes = {"lists": LIST_SUFFIXES, "table": TABLE_SUFFIXES}.get(
            self.settings.layout, LIST_SUFFIXES + TABLE_SUFFIXES + _UNREAD_SUFFIXES
        )
        by_depth = defaultdict(list)
        for name in files:
            if name.lower().endswith(suffixes):
                by_depth[name.count("/")].append(name)
        names = []
        for _, found in sorted(by_depth.items()):
            if len(found) > 1:  # a file with an image's name describes that image alone
                found = [n for n in found if self._is_usual(n) or not self._has_images_name(n)]
            if len(found) > _MOST_AT_ONE_DEPTH:
                if self._mentions_images(found[-1]):
                    self.unread.append(
                        f"{len(found):,} files such as {found[-1]} were not read. If they are "
                        "tables of the images, name them in index.table, with * for what differs."
                    )
                found = [name for name in found if self._is_usual(name)][:_MOST_AT_ONE_DEPTH]
            names += found
        return names

    def _has_images_name(self, name: str) -> bool:
        stem = _stem(name)
        return not {"labels", "data", "metadata"} & {stem.lower()} and bool(
            self.finder.fitting(stem)
        )

    @staticmethod
    def _is_usual(name: str) -> bool:
        return bool(split_named(_stem(name)))

    def _try(self, name: str) -> bool:
        path, asked = self.finder.root / name, bool(self.settings.table)
        if name.lower().endswith(_UNREAD_SUFFIXES) and not asked:
            return False
        if "submission" in name.lower().rpartition("/")[2] and not asked:
            self.unread.append(f"{name} is taken for a form to fill in, so it was not read.")
            return True
        if self.finder.files.get(name) == NO_STAMP:
            raise PipelineError(f"{path} is a link to nothing. Mount its disk, or delete the link.")
        is_expected = asked or ("/" not in name and self._is_usual(name))
        if is_expected:
            check_size(path)
        try:
            reader = self._read(name, head=True)
        except (PipelineError, OSError):
            is_table = name.lower().endswith(_ONLY_TABLES)
            if is_expected or (is_table and (self.guesses_label or self._mentions_images(name))):
                raise
            return False
        is_list_anyway = is_expected and name.lower().endswith(LIST_SUFFIXES)
        if not (reader.names_images() and (is_list_anyway or self._is_about_these(reader))):
            return False
        source = self._read(name, head=False).read()
        if not is_expected and source.found and self._fits_by_chance(source):
            return True
        self.sources.append(source)
        return True

    def _is_about_these(self, reader: TableReader) -> bool:
        """Prose mentions a file now and then. A list does so on most lines."""
        if not reader.is_list:
            return True
        paths = reader.table.named("path")
        if paths is None or reader.table.columns[0] is not paths:
            return True
        found = self._count_found(reader.name, paths.values)[1]
        return (
            found > 0.5 * len(set(paths.values))
            or 0 < len(paths.values) == sum(map(looks_like_image, paths.values)) > 1
        )

    def _fits_by_chance(self, source: Source) -> bool:
        """`0 hat`, `1 shoe` is not about 0.jpg and 1.jpg, and nor is a table of prices."""
        finder, entries = self.finder, source.entries
        cells = (cell for column in source.table.columns for cell in column.values[:10])
        if place_named(source.stem).is_marked or any(map(looks_like_image, cells)):
            return False
        found = [entry.file for entry in entries if entry.file in finder.files]
        trainable = sum(finder.place(name).split != "test" for name in finder.images)
        if len(found) > trainable / 2 or not all(_stem(file).isdigit() for file in found):
            return False
        labels = {entry.label for entry in entries}
        return source.is_list or not source.label_key or len(labels) in (len(entries), 1)

    def _try_by_ids(self, name: str) -> bool:
        """As in `images.txt` with `image_class_labels.txt`."""
        is_list = name.lower().endswith(LIST_SUFFIXES)
        said, is_split = set(words(_stem(name))), place_named(_stem(name)).is_marked
        if is_list and not (is_split or said & {"label", "labels", "class", "split", "partition"}):
            return False
        with suppress(PipelineError, OSError):
            if self._read(name, head=True).names_images():
                source = self._read(name, head=False).read()
                files = {entry.file for entry in source.entries}
                is_whole = is_split or len(files) > 0.9 * len(self.finder.aliases)
                if is_whole and len(files) == len(source.entries) == source.found:
                    self.sources.append(source)
                    return True
        return False

    def _read(
        self, name: str, *, head: bool, must_be_table: bool = False, guess: bool = False
    ) -> TableReader:
        path, encoding = self.finder.root / name, self.settings.encoding
        is_list = name.lower().endswith(LIST_SUFFIXES)
        table: Table
        try:
            if is_list and not head:  # spare a long list the search for a header
                read_table(path, self._header_rank, _NEEDS, encoding, head=True)
            table = read_table(path, self._header_rank, _NEEDS, encoding, head=head)
        except NoHeader:
            if must_be_table or not name.lower().endswith((*LIST_SUFFIXES, ".csv", ".tsv")):
                raise
            table = read_list(
                path,
                lambda cells: self._count_found(name, cells),
                encoding,
                head=head,
                as_tags=self.kind == "tag",
            )
            is_list = True
        return TableReader(
            name, table, self.finder, self.settings, self.kind, self.known_labels, guess, is_list
        )

    def _count_found(self, name: str, cells: list[str]) -> tuple[int, int]:
        """How many files the cells name: as they stand, and allowing for another machine."""
        wanted = [(cell, place_named(_stem(name)).split) for cell in cells if cell]
        strict, loose = (
            len(set(self.finder.find_all(wanted, os.path.dirname(name), strict=s).values()))
            for s in (True, False)
        )
        return strict, loose

    @cached_property
    def _named(self) -> dict[str, set[str]]:
        columns = self.settings.columns.items()
        return defaultdict(set, {k: {header_key(v)} for k, v in columns if isinstance(v, str)})

    def _header_rank(self, cells: list[str], following: list[str]) -> int:
        if any(map(looks_like_image, cells)):
            return -1
        keys, named = set(map(header_key, cells)) - {""}, self._named
        has_path, has_label = keys & {*PATHS, *named["path"]}, keys & {*LABELS, *named["label"]}
        is_pairs = keys & {*PAIR[0], *named["a"]} and keys & {*PAIR[1], *named["b"]}
        if (has_path and has_label) or is_pairs or shop_of(keys):
            return _SURE
        if len(keys) < 2:
            return int(bool(has_path) and len(following) == 1 and has_image_suffix(following[0]))
        if has_path or "id" in keys:
            return 2
        is_data = any(cell.replace(".", "").isdigit() or self._is_image(cell) for cell in cells)
        return int(not is_data and (bool(has_label) or any(map(self._is_image, following))))

    def _is_image(self, cell: str) -> bool:
        return looks_like_image(cell) or bool(cell and self.finder.fitting(cell))

    def _mentions_images(self, name: str) -> bool:
        with suppress(OSError), (self.finder.root / name).open("rb") as file:
            text = file.read(1 << 16).replace(b"\0", b"").decode(errors="replace")
            found = {word for word in re.findall(r"[\w.-]+", text) if has_image_suffix(word)}
            return sum(bool(self.finder.fitting(word)) for word in found) > 1
        return False


def _stem(name: str) -> str:
    return os.path.splitext(os.path.basename(name))[0]
