"""The item or class is a part of the file's name."""

import re

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.finder import ImageFinder
from pipeline_alex.dataset.layouts.parsed import ParsedLayout
from pipeline_alex.dataset.layouts.path_info import split_named
from pipeline_alex.text import composed


def read_names(finder: ImageFinder, written: str) -> ParsedLayout:
    pattern = re.compile(composed(written))
    group = next((name for name in ("item", "label") if name in pattern.groupindex), 1)
    parsed = ParsedLayout([], f"file names, by the pattern {written}")
    has_roles = any(info.role for info in finder.folder_infos.values())
    for name in finder.images:
        *folders, base = composed(name).split("/")
        info = finder.folder_info(name)
        split = info.split or (split_named(folders[0]) if folders else "")
        entry = Entry(name, split=split, role=info.role)
        if has_roles and not info.has_split_or_role:
            entry.set_aside("unlabelled", "outside the train, query and gallery folders")
        elif (found := pattern.search(base)) and found[group]:
            entry.label, entry.variant = found[group], found.groupdict().get("variant") or ""
        else:
            entry.set_aside("unlabelled", "the name does not fit index.pattern")
        if info.fold:
            parsed.folds[name] = info.fold
        parsed.entries.append(entry)
    return parsed
