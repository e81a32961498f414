"""The item or class is a part of the file's name."""

import re

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.folders import image_files
from pipeline_alex.dataset.layouts.reading import LabelKind, Reading, split_named
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.text import composed


def read_names(listing: Listing, settings: IndexSettings, kind: LabelKind) -> Reading | None:
    if settings.pattern is None:
        return None
    pattern = re.compile(composed(settings.pattern))
    group = next((name for name in ("item", "label") if name in pattern.groupindex), 1)
    entries = []
    for name in image_files(listing):
        *folders, base = composed(name).split("/")
        entry = Entry(name, split=split_named(folders[0]) if folders else "")
        if (found := pattern.search(base)) and found[group]:
            entry.label, entry.variant = found[group], found.groupdict().get("variant") or ""
        else:
            entry.set_aside("unlabelled", "the name does not fit index.pattern")
        entries.append(entry)
    return Reading(entries, f"file names, by the pattern {settings.pattern}")
