"""The settings behind an index that was made before any were written down.

Such an index names its layout and its tables. Its labels tell which columns were read.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.detect import Detected, dated, detect
from pipeline_alex.dataset.entry import Entry, load_entries
from pipeline_alex.dataset.layouts import ARRAYS, is_complete, read_layout
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.other_columns import load_columns
from pipeline_alex.dataset.question import Question
from pipeline_alex.dataset.tags import column_of, tags_of
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json

_DESCRIBED = re.compile(r"\(layout (\w+); index\.layout chooses another\)$")
_TASKS = {"item": "match", "class": "classify", "tag": "tag"}


def as_indexed(
    folder: Path, listing: Listing, settings: IndexSettings, kind: LabelKind
) -> Detected | None:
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
    values: dict[str, Any] = {"layout": described[1]}
    tables = [dated(entry.file) for entry in entries if entry.reason == "describes the images"]
    is_plain = " export " not in about["layout"]
    if tables and described[1] not in ARRAYS:
        values["table"] = settings.table or list(dict.fromkeys(tables))
        values["format"] = "plain" if is_plain and settings.format == "auto" else settings.format
    found = settings.model_copy(update=values)
    if is_complete(found):
        return Detected(found, [])
    if before["columns"] != now["columns"]:
        return detect(listing, found if described[1] in ("table", "lists") else settings, kind)
    detected = _Index(entries, listing, kind).detect(found)
    label = detected.settings.columns.get("label")
    others = load_columns(folder, len(entries)) if is_plain and len(tables) == 1 else {}
    if isinstance(label, str) and label in others:
        raise PipelineError(
            f"index.columns.label is not set, and {listing.root / tables[0]} has no column like "
            "the one that gave this project's labels. Restore it, or name the column there."
        )
    return detected


@dataclass
class _Index:
    entries: list[Entry]
    listing: Listing
    kind: LabelKind

    def detect(self, settings: IndexSettings) -> Detected:
        """Each question gets the answer that comes nearest to the entries."""
        if self.kind == "tag" and "label" not in settings.columns:
            given = {entry.label for entry in self.entries if not entry.source}
            columns = {column_of(tag) for label in given for tag in tags_of(label)}
            with suppress(PipelineError):  # a correction may name a column that the table lacks
                if columns and all(columns):
                    return self.detect(_with_column(settings, "label", sorted(columns)))
        try:
            return detect(self.listing, settings, self.kind)
        except Question as question:
            answers = []
            for option in question.options:
                section, _, meaning = option.key.rpartition(".")
                with suppress(PipelineError):
                    if section == "index.columns":
                        answer = self.detect(_with_column(settings, meaning, option.value))
                        answers.append((self._likeness(answer.settings), answer))
            likeness, best = max(answers, key=lambda pair: pair[0], default=((0, 0), None))
            if best is None or likeness[0] < 0.5:
                raise
            return best

    def _likeness(self, settings: IndexSettings) -> tuple[float, int]:
        """The share of the labels that these settings give again, and how many of the boxes."""
        labels = {entry.path: entry.label for entry in self.entries}
        boxes = {(entry.file, entry.box) for entry in self.entries}
        again = read_layout(self.listing, settings, self.kind).entries
        same = [entry.label == labels[entry.path] for entry in again if entry.path in labels]
        return sum(same) / (len(same) or 1), sum((e.file, e.box) in boxes for e in again)


def _with_column(settings: IndexSettings, meaning: str, names: object) -> IndexSettings:
    return settings.model_copy(update={"columns": {**settings.columns, meaning: names}})
