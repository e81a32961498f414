"""The settings that name the tables that were found, and their columns."""

import glob
import os
from typing import Any

from pipeline_alex.config.schema import Named
from pipeline_alex.dataset.detect.external_labels import label_names_file, pattern_of
from pipeline_alex.dataset.detect.table_search import CandidateTable, TableSearch
from pipeline_alex.dataset.entry import SPLITS
from pipeline_alex.dataset.layouts.columns import ColumnMap
from pipeline_alex.dataset.layouts.open_tables import DATE, files_named, undated
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion

_MOST_NAMED = 12


def table_settings(search: TableSearch, layout: str) -> dict[str, Any]:
    _choose_groups(search, layout)
    main = max(search.found, key=_importance)
    usual = [candidate for candidate in search.found if _is_read_like(candidate, main, search)]
    others = {e.source.name: _columns(e) for e in search.found if e not in usual}
    names = _patterns(search, usual)
    table: Any = names[0] if len(names) == 1 else names
    if others:
        table = {name: {} for name in names} | others
    separators = {candidate.source.separator for candidate in search.found} - {""}
    separator = separators.pop().replace(" ", "space") if len(separators) == 1 else None
    return {
        "table": table,
        "format": main.source.format,
        "columns": _columns(main),
        "label_names": search.settings.label_names or label_names_file(search, main),
        "separator": search.settings.separator or (None if others else separator),
    }


def dated_pattern(name: str) -> str:
    """`export-[0-9]*.csv`, of `export-2025-03-01.csv`."""
    folder, base = os.path.split(name)
    if not (date := DATE.search(base)):
        return name
    parts = os.path.join(folder, base[: date.start()]), base[date.end() :]
    wildcard = "[0-9]*" if date[0][0].isdigit() else "*[0-9]"
    return wildcard.join(map(glob.escape, parts))


def _importance(candidate: CandidateTable) -> tuple[bool, bool, int]:
    return candidate.source.format != "plain", candidate.source.has_labels, candidate.source.found


def _columns(candidate: CandidateTable) -> Named:
    named = candidate.chooser.named | candidate.export_columns
    first: Named = {"path": named["path"], "label": None} if "path" in named else {}
    return first | named


def _is_read_like(candidate: CandidateTable, main: CandidateTable, search: TableSearch) -> bool:
    if candidate.source.format not in ("plain", main.source.format):
        raise SettingQuestion(
            f"{search.finder.root} has exports in two formats, and only one is read.",
            [SettingOption("index.table", e.source.name, e.source.shop) for e in (main, candidate)],
        )
    if main.source.format != "plain":
        return candidate.source.format != "plain"
    headers = [[column.name for column in e.chooser.table.columns] for e in (candidate, main)]
    return headers[0] == headers[1] or _columns(candidate) == _columns(main)


def _choose_groups(search: TableSearch, layout: str) -> None:
    """Photos of one product on both sides of a split would inflate the score."""
    if search.kind == "item":
        return
    splits = {e.split for candidate in search.found for e in candidate.source.entries if e.used}
    if layout == "folders" and search.folders:
        splits = splits - {""} | {entry.split for entry in search.folders.entries if entry.used}
    is_needless = search.kind == "class" and splits == set(SPLITS)
    for candidate in search.found:
        named = candidate.chooser.named
        if "group" not in named and (group := ColumnMap(candidate.chooser.table, named).group()):
            named["group"] = (
                None if is_needless or "group" in candidate.chooser.asked else group.name
            )


def _patterns(search: TableSearch, tables: list[CandidateTable]) -> list[str]:
    """The value of `index.table`: the user's own patterns if they fit, or else the shortest."""
    source, asked = tables[0].source, list(search.settings.tables)
    if source.format == "label_files":
        return asked if len(asked) == 1 else [source.name]
    names = source.files or [candidate.source.name for candidate in tables]
    choices = [asked, list(dict.fromkeys(map(dated_pattern, names))), [pattern_of(names)]]
    for patterns in choices:
        found = [name for pattern in patterns for name in files_named(pattern, search.finder)]
        is_exact = set(map(undated, found)) == set(map(undated, names)) and set(names) <= set(found)
        if is_exact and len(patterns) <= _MOST_NAMED:
            return patterns
    return names
