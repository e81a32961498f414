"""Labels that lie outside the table of the images: in a file for each image or class, and so on."""

import os
import re
from contextlib import suppress
from dataclasses import replace

from pipeline_alex.config.schema import Format
from pipeline_alex.dataset.detect.table_search import CandidateTable, TableSearch
from pipeline_alex.dataset.layouts.columns import has_repeats, same_partition, vector_columns
from pipeline_alex.dataset.layouts.label_files import (
    class_and_split,
    flag_column,
    lines_column,
    read_class_lists,
    read_label_files,
    read_label_names,
    stem_of,
)
from pipeline_alex.dataset.layouts.path_info import is_generic_name, parse_name, words
from pipeline_alex.dataset.layouts.table_reader import TableSource
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.dataset.tables import LIST_SUFFIXES, Table, TableColumn
from pipeline_alex.errors import PipelineError

_NAMES_SUFFIXES = (".txt", ".names", ".yaml", ".yml", ".json", ".csv")
_NAMING = frozenset(
    """class classes label labels names attr tags data obj synset concepts yaml yml attribute
    attributes""".split()  # noqa: SIM905
)
_MOST_NAMES_BYTES = 1 << 20


def gather_class_lists(search: TableSearch) -> None:
    """Lists that are named after classes become one source."""
    lists = [
        candidate
        for candidate in search.found
        if (candidate.source.is_list and candidate.source.table.named("path"))
        or len(candidate.source.table.columns) == 1
    ]
    classes, splits = {}, {}  # that each list's name gives
    for candidate in lists:
        classes[candidate], splits[candidate] = class_and_split(candidate.source.name)
    named = [candidate for candidate in lists if not is_generic_name(classes[candidate])]
    if sum(not parse_name(classes[candidate]).has_split_or_role for candidate in named) < 2:
        return
    split_named = [
        candidate for candidate in named if parse_name(classes[candidate]).has_split_or_role
    ]
    # One `train.txt` among `bus.txt` and `car.txt` is a class, unless it has their images.
    others = {
        entry.file
        for candidate in named
        if candidate not in split_named
        for entry in candidate.source.entries
    }
    named = [
        candidate
        for candidate in named
        if candidate not in split_named
        or splits[candidate]
        or (
            len(split_named) == 1
            and not any(entry.file in others for entry in candidate.source.entries)
        )
    ]
    flagged = [candidate for candidate in named if flag_column(candidate.source.table)]
    files = [entry.file for candidate in flagged for entry in candidate.source.entries]
    if len({classes[candidate] for candidate in flagged}) > 1 and len(set(files)) < len(files):
        chosen = flagged
        is_sure = not any(
            char.isdigit() for candidate in chosen for char in classes[candidate][-1:]
        )
        is_sure |= any("-1" in candidate.source.table.columns[-1].values for candidate in chosen)
    else:
        chosen = [candidate for candidate in named if len(candidate.source.table.columns) == 1]
        covered = {entry.file for candidate in chosen for entry in candidate.source.entries}
        is_sure = len({classes[candidate] for candidate in chosen}) > 1
        is_sure &= not any(candidate.source.has_labels for candidate in search.found)
        is_sure &= not search.folder_labels or 2 * len(covered) > len(search.finder.images)
    if is_sure:
        tables = {candidate.source.name: candidate.source.table for candidate in chosen}
        table = read_class_lists(tables, search.finder.root, search.schema)
        has_splits = any(table.cells("split"))
        # VOC's other lists only repeat those splits.
        redundant = [
            candidate
            for candidate in search.found
            if candidate.source.is_list
            and (has_splits or not parse_name(candidate.source.stem).has_split_or_role)
        ]
        search.found = [
            candidate for candidate in search.found if candidate not in chosen + redundant
        ]
        _add(search, table, "class_lists", list(tables), has_splits)


def gather_label_files(search: TableSearch) -> None:
    """Of several kinds of such files, the first that has labels is taken."""
    by_suffix: dict[str, list[str]] = {}
    for name in search.label_files:
        by_suffix.setdefault(os.path.splitext(name)[1], []).append(name)
    for names in sorted(by_suffix.values(), key=len, reverse=True):
        if search.labelled:
            return
        names = [name for name in names if "calib" not in name.split("/")] or names  # KITTI's
        table = read_label_files(names, search.finder, search.schema, search.settings.encoding)
        folders = [search.folder_labels.get(file, "") for file in table.cells("path")]
        is_like_folders = all(folders) and same_partition(folders, table.cells("label"))
        has_annotations = any(column.distinct() - {"[]"} for column in table.columns[1:])
        if has_annotations and (search.kind == "tag" or not is_like_folders):
            search.found = [
                candidate for candidate in search.found if candidate.source.format != "label_files"
            ]
            _add(search, table, "label_files", names, has_splits=False)


def _holds_words(column: TableColumn) -> bool:
    """Rather than captions."""
    parts = (part for cell in column.distinct() for part in re.split("[|,;]", cell))
    return all(len(part.split()) <= 3 for part in parts)


def _add(
    search: TableSearch, table: Table, form: Format, names: list[str], has_splits: bool
) -> None:
    if not has_splits and form == "class_lists":
        table.columns.pop()
    is_list = form == "class_lists"
    name = names[0] if is_list else pattern_of(names)
    if candidate := search.candidate(TableSource(name, table, {}, form, is_list, names)):
        text = table.named("text") if form == "label_files" and not search.folder_labels else None
        if text and "label" not in candidate.chooser.named and _holds_words(text):
            candidate.chooser.take("label", [text])
        search.found.insert(0, search.read(candidate))


def pattern_of(names: list[str]) -> str:
    """One that fits files of the same kind, as they are added."""
    suffix, folders = os.path.splitext(names[0])[1], [name.split("/")[:-1] for name in names]
    if shared := os.path.commonpath([os.path.dirname(name) for name in names]):
        return f"{shared}/*{suffix}"
    last = {parts[-1] if parts else "" for parts in folders}
    return f"*/{last.pop()}/*{suffix}" if len(last) == 1 and "" not in last else f"*{suffix}"


def label_line_by_line(search: TableSearch, candidate: CandidateTable) -> None:
    """From `train_labels.txt` or `train_attr.txt`, beside `train_images.txt`."""
    source = candidate.source
    wanted = {"labels", "targets", "y", "attr" if search.kind == "tag" else "cate"}
    taken = {other.source.name for other in search.found}
    for name in search.finder.files:
        if not name.lower().endswith(LIST_SUFFIXES) or name in taken:
            continue
        is_beside = os.path.dirname(name) == os.path.dirname(source.name)
        is_its = is_beside and parse_name(stem_of(name)) == parse_name(source.stem)
        if is_its and wanted & set(words(stem_of(name))):
            labels = lines_column(search.finder.root / name, name, search.settings.encoding)
            is_names = not parse_name(source.stem).has_split_or_role and not has_repeats(labels)
            if len(labels.values) == len(source.entries) and not is_names:
                candidate.chooser.table = replace(
                    source.table, columns=[*source.table.columns, labels]
                )
                candidate.chooser.take("label", [labels])
                search.read(candidate)
                return


def label_names_file(search: TableSearch, candidate: CandidateTable) -> str | None:
    """For a vector, the file with as many names. For numbered tags or objects, one with theirs."""
    source, label = candidate.source, candidate.chooser.named.get("label")
    if not isinstance(label, str) or source.shop:
        return None
    (column,) = candidate.chooser.columns("label")
    of_tags = search.kind == "tag" and search.settings.separator != "none"
    width = len(vector_columns(column, of_tags=of_tags)) if search.kind != "item" else 0
    numbers = {n for cell in column.distinct() for n in re.findall(r"[^\s,;|\[\]]+", cell)}
    is_yolo = source.format == "label_files"
    if not width and not ((is_yolo or search.kind == "tag") and all(map(str.isdigit, numbers))):
        return None
    taken = {*search.label_files, *(other.source.name for other in search.found)}
    scores, contents = {}, {}  # of each file that fits
    for name, (size, *_) in search.finder.files.items():
        if not name.lower().endswith(_NAMES_SUFFIXES) or name in taken or size > _MOST_NAMES_BYTES:
            continue
        with suppress(PipelineError, OSError):
            names = read_label_names(search.finder.root / name, search.settings.encoding)
            name_words = set(words(os.path.basename(name)))
            shared = name_words & set(words(f"{source.stem} {label}")) - {"list", "txt"}
            # Unless the first name is used, it is open whether the numbers start at 0 or 1.
            is_lined_up = numbers <= names.keys() and (is_yolo or next(iter(names), "") in numbers)
            if (len(names) == width if width else is_lined_up) and (shared or name_words & _NAMING):
                scores[name], contents[name] = len(shared), list(names.values())
    best = [name for name in scores if scores[name] == max(scores.values())]
    if any(contents[name] != contents[best[0]] for name in best):
        raise SettingQuestion(
            f"Several files could name the labels of {source.name}.",
            [
                SettingOption("index.label_names", name, ", ".join(contents[name][:3]))
                for name in best
            ],
        )
    return best[0] if best else None
