"""Working out the settings that read a user's images. All guessing about layouts is here.

It is sure, or it raises a `Question`. The readers in `layouts` never call it.
"""

import glob
import os
from dataclasses import dataclass
from typing import Any

from pipeline_alex.config.schema import IndexSettings, Named, listed
from pipeline_alex.dataset.detect.labels import (
    choose_tags,
    flag_columns,
    label_question,
    possible_labels,
)
from pipeline_alex.dataset.detect.search import ONLY_TABLES, UNREAD_TABLES, Candidate, Search
from pipeline_alex.dataset.detect.spread import (
    gather_class_lists,
    gather_label_files,
    label_line_by_line,
    label_names_file,
    pattern_of,
)
from pipeline_alex.dataset.detect.weighing import folders_give_labels, is_of_other_kind
from pipeline_alex.dataset.entry import SPLITS
from pipeline_alex.dataset.layouts import nothing_found, read_without_tables
from pipeline_alex.dataset.layouts.columns import Columns, no_column, same_partition, vector_columns
from pipeline_alex.dataset.layouts.finder import Finder
from pipeline_alex.dataset.layouts.idx import IDX_IMAGES
from pipeline_alex.dataset.layouts.joining import join
from pipeline_alex.dataset.layouts.label_files import stem_of
from pipeline_alex.dataset.layouts.places import are_storage, split_named
from pipeline_alex.dataset.layouts.reading import LabelKind, Reading
from pipeline_alex.dataset.layouts.sources import DATE, files_named, newest
from pipeline_alex.dataset.layouts.with_folders import Overlap
from pipeline_alex.dataset.question import Option, Question
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError

DETECTED = ("layout", "table", "format", "columns", "label_names", "separator")
_MOST_NAMED = 12


@dataclass(frozen=True)
class Detected:
    settings: IndexSettings
    notes: list[str]  # on the files that were passed over


def detect(listing: Listing, settings: IndexSettings, kind: LabelKind) -> Detected:
    if settings.layout == "auto" and not (settings.table or settings.pattern):
        if any(name.endswith(".hkl") for name in listing.files):
            return Detected(settings.model_copy(update={"layout": "batches"}), [])
        if any("ubyte" in name and IDX_IMAGES.fullmatch(name) for name in listing.files):
            return Detected(settings.model_copy(update={"layout": "idx"}), [])
    return _Detection(listing, settings, kind).run()


def dated(name: str) -> str:
    """`export-[0-9]*.csv`, of `export-2025-03-01.csv`."""
    folder, base = os.path.split(name)
    if not (date := DATE.search(base)):
        return name
    parts = os.path.join(folder, base[: date.start()]), base[date.end() :]
    return "[0-9]*".join(map(glob.escape, parts))


class _Detection:
    def __init__(self, listing: Listing, settings: IndexSettings, kind: LabelKind) -> None:
        self.listing, self.settings, self.kind = listing, settings, kind
        self.finder = Finder(listing, settings.download)
        self.layout = settings.layout
        if self.layout == "auto" and settings.pattern and not settings.table:
            self.layout = "names"
        self.folders = read_without_tables(
            self.finder, settings.model_copy(update={"layout": self.layout})
        )
        self.folder_labels = (
            {e.file: e.label for e in self.folders.entries if e.used} if self.folders else {}
        )
        self.are_storage = self.layout == "auto" and are_storage(set(self.folder_labels.values()))
        has_rival = (
            bool(self.folders) and not self.are_storage and self.layout not in ("table", "lists")
        )
        self.search = Search(self.finder, settings, kind, has_rival)

    def run(self) -> Detected:
        search = self.search
        search.run()
        self._drop_irrelevant()
        self._check_named_columns()
        if self.layout not in ("folders", "names"):
            self._find_labels()
            self._drop_logs()
        if not search.found:
            self._check_nothing_is_unread()
            if self.layout in ("table", "lists"):
                raise nothing_found(self.listing, self.settings)
        search.notes += [
            f"{name} mentions the images, but was not understood, so it was not read."
            for name in search.rest
            if search.mentions_images(name)
        ][:5]
        values: dict[str, Any] = {"layout": self._layout()}
        if search.found:
            values |= self._table_settings(values["layout"])
        return Detected(self.settings.model_copy(update=values), search.notes)

    @property
    def _labelled(self) -> list[Candidate]:
        return [each for each in self.search.found if each.source.has_labels]

    def _drop_irrelevant(self) -> None:
        """A table that names no file here counts only where nothing else does."""
        search, found = self.search, self.search.found
        current = newest([each.source.name for each in found if each.source.shop])
        found[:] = [each for each in found if not each.source.shop or each.source.name in current]
        is_any_found = any(each.source.found for each in found)
        if not any(each.source.entries for each in found) and not self.settings.table:
            search.rest += [each.source.name for each in found]
            found.clear()
        if self.settings.table or not (is_any_found or search.has_folder_labels):
            return
        for each in list(found):
            source = each.source
            has_urls = any(entry.url for entry in source.entries)
            is_remote = has_urls and (self.settings.download or (source.shop and not is_any_found))
            if not (source.found or is_remote or (is_any_found and split_named(source.stem))):
                found.remove(each)
                search.notes += [
                    f"{source.name} is not used: it names absent files, as {entry.path}."
                    for entry in source.entries[:1]
                ]

    def _drop_logs(self) -> None:
        """A table with no labels that names each image many times lists sales, or the like."""
        for each in list(self.search.found) if self._labelled else ():
            source = each.source
            rows, files = len(source.table.lines), len({entry.file for entry in source.entries})
            if (
                not source.has_labels
                and source.named.keys() <= {"path", "label"}
                and rows > 1.5 * files
            ):
                self.search.found.remove(each)
                self.search.notes.append(f"{source.name} has no labels, so it was not read.")

    def _check_named_columns(self) -> None:
        found = self.search.found
        for meaning, names in self.settings.columns.items():
            if names and not any(meaning in each.source.named for each in found):
                if self.search.label_files and not found:
                    continue
                tables = [each.chooser.table for each in found]
                place = ", ".join(each.source.name for each in found[:6])
                lacking = [n for n in listed(names) if not any(t.headed(n) for t in tables)]
                if not found:
                    raise PipelineError(
                        f"index.columns.{meaning} is {names!r}, but no table in {self.listing.root} "
                        "names the images under these headers. Mend it."
                    )
                raise no_column(meaning, (lacking or listed(names))[0], place, tables)

    def _find_labels(self) -> None:
        search = self.search
        gather_class_lists(search)
        for each in search.found:
            if (
                each.source.is_list
                and not each.source.has_labels
                and "label" not in each.chooser.asked
            ):
                label_line_by_line(search, each)
        gather_label_files(search)
        self._check_named_columns()
        unsure = [e for e in search.found if "label" not in e.chooser.named | e.chooser.asked]
        unsure = sorted(
            (e for e in unsure if "path" in e.chooser.named), key=lambda e: -e.source.found
        )
        if self.kind == "tag":
            self._find_tags(unsure)
            return
        for each in unsure:
            if not self._label_like_others(each):
                self._take_folders_column(each)
        for each in unsure:
            if not self._labelled:
                self._ask_for_label(each)

    def _label_like_others(self, each: Candidate) -> bool:
        """`val.csv` has its labels where `train.csv` does."""
        for other in self._labelled:
            names = other.chooser.named.get("label")
            if (
                names
                and not each.source.is_list
                and all(map(each.chooser.table.headed, listed(names)))
            ):
                each.chooser.named["label"] = names
                self.search.read(each)
                return True
        return False

    def _find_tags(self, unsure: list[Candidate]) -> None:
        questions = []
        has_tags = bool(self._labelled)
        for each in unsure:
            if self._label_like_others(each) or (has_tags and not flag_columns(each.chooser)[1:]):
                continue
            columns = Columns(each.chooser.table, each.chooser.named)
            units = columns.group() or columns.all("path")[0]
            if question := choose_tags(each.chooser, units.values):
                questions.append(question)
            self.search.read(each)
        if questions and not self._labelled:
            raise questions[0]
        # Beside a table of tags, a table of one class number for each image is another task's.
        numbered = [each for each in self._labelled if _has_class_numbers(each)]
        if any(_has_vectors(each) for each in self._labelled):
            self.search.found = [each for each in self.search.found if each not in numbered]

    def _take_folders_column(self, each: Candidate) -> None:
        """Under any header: a column of the labels that the folders have."""
        labels = set(self.folder_labels.values()) if self.search.has_folder_labels else ()
        for column in each.chooser.free():
            found = column.distinct()
            if len(found) > 1 and all(cell in labels and not cell.isdigit() for cell in found):
                each.chooser.take("label", [column])
                self.search.read(each)
                return

    def _ask_for_label(self, each: Candidate) -> None:
        chooser, entries = each.chooser, each.source.entries
        found = possible_labels(chooser, self.kind, each.row_is_product)
        example = ""
        if self.search.has_folder_labels:
            folders = [self.folder_labels.get(entry.file, "") for entry in entries]
            is_test = all(entry.split == "test" for entry in entries)
            cells = ([entry.columns.get(column.name, "") for entry in entries] for column in found)
            is_explained = len(set(folders)) < len(folders) and any(
                same_partition(c, folders) for c in cells
            )
            if is_test or is_explained:
                return
            example = min(self.folder_labels.values(), default="")
        flags = flag_columns(chooser)
        if len(flags) > 1 and not example and all(column in flags for column in found):
            chooser.take("label", flags)
            self.search.read(each)  # which says that they are tags
        elif found:
            is_by_photo = len(set(self.folder_labels.values())) == len(self.folder_labels)
            raise label_question(chooser, found, self.kind, "" if is_by_photo else example)

    def _check_nothing_is_unread(self) -> None:
        """Folders give the labels, or none, only where no file may have been meant to."""
        search, files = self.search, self.finder.files
        if self.layout != "auto" or not self.finder.images:
            return
        unread = [name for name in search.rest if search.mentions_images(name)]
        if not search.has_folder_labels:
            unread += [
                name
                for name in search.rest
                if name.lower().endswith(ONLY_TABLES)
                or split_named(stem_of(name))
                or not files[name][0]
            ]
            unread += [name for name in files if name.lower().endswith(UNREAD_TABLES)]
        if not unread:
            return
        text = (
            f"images: {self.listing.root / unread[0]} may describe the images, but no table of "
            "their paths can be read from it. To use it, save it as CSV with a path and a label "
            "column, or name its columns in index.columns."
        )
        if self.are_storage and self.folders:
            raise PipelineError(text)
        example = min(self.folder_labels.values(), default="")
        hint = (
            f"the folders give the labels, such as {example!r}"
            if example
            else "they have no labels"
        )
        raise Question(
            f"{text} It can also be left out.", [Option("index.layout", "folders", hint)]
        )

    def _layout(self) -> str:
        found, labelled = self.search.found, self._labelled
        are_lists = all(each.source.is_list for each in found)
        layout = "lists" if are_lists else "table"
        if not found:
            return "names" if self.layout == "names" else "folders"
        if self.layout in ("table", "lists"):
            return self.layout
        if not self.folders or (self.are_storage and self.layout == "auto"):
            return layout if self.layout == "auto" else self.layout
        if not labelled:
            return "names" if self.layout == "names" else "folders"
        first = labelled[0].source
        is_chosen = self.settings.table or self.settings.columns.get("label")
        # Caffe's lists and a shop's export leave no doubt of what they are.
        is_plain = any(
            s.shop or s.format == "label_files" or (s.is_list and split_named(s.name[:-4]))
            for s in (each.source for each in labelled)
        )
        if self.layout == "auto" and (is_chosen or is_plain or self.kind == "tag"):
            return layout
        overlap = Overlap(self.folders, self._joined(), self.kind, self.listing.root)
        if self.layout != "auto" or is_of_other_kind(overlap, first.label_key):
            if self.layout == "names" or not same_partition(overlap.ours, overlap.theirs):
                for each in labelled:
                    each.chooser.named["label"] = None
                    self.search.read(each)
            return "names" if self.layout == "names" else "folders"
        return "folders" if folders_give_labels(overlap, layout) else layout

    def _joined(self) -> Reading:
        return join([each.source for each in self.search.found], self.listing.root, self.kind)

    def _table_settings(self, layout: str) -> dict[str, Any]:
        settings, search = self.settings, self.search
        self._choose_groups(layout)
        main = max(
            search.found,
            key=lambda e: (e.source.format != "plain", e.source.has_labels, e.source.found),
        )
        columns = {each: self._columns_of(each) for each in search.found}
        tables: dict[str, Named] = {}
        for each in search.found:
            is_usual = each.source.format == main.source.format and columns[each] == columns[main]
            if each.source.format != "plain":
                self._check_one_format(main, each)
            is_usual |= each.source.format != "plain" or _has_same_headers(each, main)
            for name in (
                each.source.files if each.source.format == "class_lists" else [each.source.name]
            ):
                tables[name] = {} if is_usual else columns[each]
        names = self._written_names([name for name, own in tables.items() if not own], main)
        others = {name: own for name, own in tables.items() if own}
        table = (
            {name: {} for name in names} | others
            if others
            else names[0]
            if len(names) == 1
            else names
        )
        separators = {each.source.separator for each in search.found} - {""}
        found = separators.pop().replace(" ", "space") if len(separators) == 1 else None
        return {
            "table": table,
            "format": main.source.format,
            "columns": columns[main],
            "label_names": settings.label_names or label_names_file(search, main),
            "separator": settings.separator
            or (found if len(self._labelled) == 1 or not others else None),
        }

    def _check_one_format(self, main: Candidate, each: Candidate) -> None:
        """Parts of one export are read alike. Exports of two shops cannot be."""
        if each.source.format != main.source.format:
            raise Question(
                f"{self.listing.root} has exports in two formats, and only one is read.",
                [Option("index.table", e.source.name, e.source.shop) for e in (main, each)],
            )

    def _choose_groups(self, layout: str) -> None:
        """Photos of one product on both sides of a split would flatter the score."""
        if self.kind == "item":
            return
        entries = [entry for each in self.search.found for entry in each.source.entries]
        if layout == "folders" and self.folders:
            entries += self.folders.entries
        splits = {entry.split for entry in entries if entry.used}
        is_split = (
            self.kind == "class"
            and splits - {""} == set(SPLITS)
            and ("" not in splits or layout == "folders")
        )
        for each in self.search.found:
            named = each.chooser.named
            if "group" not in named and (group := Columns(each.chooser.table, named).group()):
                named["group"] = None if is_split or "group" in each.chooser.asked else group.name

    def _columns_of(self, each: Candidate) -> Named:
        named = each.chooser.named | each.of_export
        first: Named = {"path": named["path"]} if "path" in named else {}
        return first | {"label": None} | named

    def _written_names(self, names: list[str], main: Candidate) -> list[str]:
        """The user's own pattern stands. A date becomes one, and so do the names of many lists."""
        asked = list(self.settings.tables)
        if main.source.format == "label_files":
            return asked if len(asked) == 1 else names
        patterns = [asked, list(dict.fromkeys(map(dated, names)))]
        if len(names) > _MOST_NAMED:
            patterns.append([pattern_of(names)])
        for each in filter(None, patterns if self.listing.walked else ()):
            found = [name for pattern in each for name in files_named(pattern, self.finder)]
            if len(each) <= _MOST_NAMED and set(
                newest(found) if main.source.shop else found
            ) == set(names):
                return each
        return names


def _has_same_headers(first: Candidate, second: Candidate) -> bool:
    headers = [[c.name for c in each.source.table.columns] for each in (first, second)]
    return headers[0] == headers[1] and not first.source.is_list


def _has_class_numbers(each: Candidate) -> bool:
    return all(entry.label.isdigit() for entry in each.source.entries)


def _has_vectors(each: Candidate) -> bool:
    return any(map(vector_columns, each.chooser.columns("label")))
