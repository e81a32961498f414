"""The item or class is a part of the file's name."""

import re

from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.layouts.finder import Finder
from pipeline_alex.dataset.layouts.places import split_named
from pipeline_alex.dataset.layouts.reading import Reading
from pipeline_alex.text import composed


def read_names(finder: Finder, written: str) -> Reading:
    pattern = re.compile(composed(written))
    group = next((name for name in ("item", "label") if name in pattern.groupindex), 1)
    reading = Reading([], f"file names, by the pattern {written}")
    has_roles = any(place.role for place in finder.places.values())
    for name in finder.images:
        *folders, base = composed(name).split("/")
        place = finder.place(name)
        split = place.split or (split_named(folders[0]) if folders else "")
        entry = Entry(name, split=split, role=place.role)
        if has_roles and not place.is_marked:
            entry.set_aside("unlabelled", "outside the train, query and gallery folders")
        elif (found := pattern.search(base)) and found[group]:
            entry.label, entry.variant = found[group], found.groupdict().get("variant") or ""
        else:
            entry.set_aside("unlabelled", "the name does not fit index.pattern")
        if place.fold:
            reading.folds[name] = place.fold
        reading.entries.append(entry)
    return reading
