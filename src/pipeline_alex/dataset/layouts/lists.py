"""Caffe's list files: train.txt, val.txt and test.txt, with a path and a label on each line."""

import re

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.reading import Finder, LabelKind, Reading, split_named
from pipeline_alex.dataset.walk import IMAGE_SUFFIXES, Listing
from pipeline_alex.text import composed, read_text

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Paths may hold spaces, so a path ends at its suffix, or failing that before the last columns.
_LINES = (
    re.compile(r'"([^"]+)"[\s,]+(\S+).*'),
    re.compile(rf"(.+?(?:{_SUFFIX}))[\s,]+(?!.*(?:{_SUFFIX})\s)([^\s,]+).*", re.IGNORECASE),
    re.compile(rf"(?!.*(?:{_SUFFIX})$)(.+?)\s+(-?\d+)(?:\s+[-\d.]+)*", re.IGNORECASE),
)


def read_lists(listing: Listing, settings: IndexSettings, kind: LabelKind) -> Reading | None:
    lists = {
        name: split
        for name in listing.files
        if name.lower().endswith(".txt") and (split := split_named(name[:-4]))
    }
    finder, entries = Finder(listing), []
    for name, split in lists.items():
        lines = read_text(listing.root / name, settings.encoding).split("\n")
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line or line.startswith("# "):
                continue
            if found := next(filter(None, (form.fullmatch(line) for form in _LINES)), None):
                file = finder.find(found[1], name[:-4])
                entries.append(Entry(file, composed(found[2]), split))
            else:
                entry = Entry(finder.find(line, name[:-4]), split=split)
                entries.append(entry.set_aside("unlabelled", f"{name}, line {number} has no label"))
    if not any(entry.used for entry in entries):
        return None
    return Reading(entries, "the list files " + ", ".join(lists), list(lists))
