"""Opening an index from a release that did not save its layout settings.

Such an index names its layout and its tables, so only the columns have to be detected.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Any

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.detect import DetectedLayout, detect
from pipeline_alex.dataset.detect.table_settings import dated_pattern
from pipeline_alex.dataset.entry import Entry, load_entries
from pipeline_alex.dataset.layouts import ARRAY_READERS, is_complete, read_layout
from pipeline_alex.dataset.layouts.label_schema import SCHEMAS, LabelKind
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json

_DESCRIBED = re.compile(r"\(layout (\w+); index\.layout chooses another\)$")
_LEAST_AGREEMENT = 0.7  # corrections, and the shop since, have changed some labels
_TASKS = {"item": "match", "class": "classify", "tag": "tag"}


def detect_from_index(
    folder: Path, listing: Listing, settings: IndexSettings, kind: LabelKind
) -> DetectedLayout | None:
    """None if there is no such index, or if the settings have since named other files."""
    about, receipt = read_json(folder / "layout.json"), read_json(folder / "receipt.json")
    if not (about and (described := _DESCRIBED.search(about["layout"]))):
        return None
    now = settings.model_dump(mode="json") | {"task": _TASKS[kind]}
    before = now | (receipt["settings"] if receipt else {})
    if any(before[key] != now[key] for key in ("task", "layout", "table", "pattern")):
        return None
    entries = load_entries(folder / "entries.json")
    if listing.walked and not any(entry.url or entry.file in listing.files for entry in entries):
        return None  # `images` is another folder now

    layout, is_plain = described[1], " export " not in about["layout"]
    values: dict[str, Any] = {"layout": layout}
    tables = [
        dated_pattern(entry.file) for entry in entries if entry.reason == "describes the images"
    ]
    if tables and layout not in ARRAY_READERS:
        values["table"] = settings.table or list(dict.fromkeys(tables))
        values["format"] = "plain" if is_plain and settings.format == "auto" else settings.format
    stored = settings.model_copy(update=values)
    if is_complete(stored):
        return DetectedLayout(stored, [])
    if before["columns"] != now["columns"]:
        return detect(listing, stored if layout in ("table", "lists") else settings, kind)
    detected = detect(listing, stored, kind)
    if tables and is_plain:
        today = read_layout(listing, detected.settings, SCHEMAS[kind]).entries
        if _agreement(entries, today) < _LEAST_AGREEMENT:
            raise PipelineError(
                f"index.columns.label is not set, and {listing.root} has no column that clearly "
                "holds this project's labels. Restore the column, or name it in that setting."
            )
    return detected


def _agreement(before: list[Entry], today: list[Entry]) -> float:
    """The share of the images whose earlier label follows from today's."""
    earlier = {entry.path: entry.label for entry in before if not entry.source}
    pairs = Counter((entry.label, earlier[entry.path]) for entry in today if entry.path in earlier)
    commonest: dict[str, int] = {}
    for (label, _), count in pairs.most_common():
        commonest.setdefault(label, count)
    return sum(commonest.values()) / pairs.total() if pairs else 1
