"""The settings behind an index that was made before any were written down.

Such an index names its layout and its tables. Its labels tell which columns were read.
"""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.detect import Detected, detect
from pipeline_alex.dataset.detect.table_settings import dated
from pipeline_alex.dataset.entry import Entry, load_entries
from pipeline_alex.dataset.layouts import ARRAYS, is_complete, read_layout
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.question import Question
from pipeline_alex.dataset.tags import column_of, tags_of, unknown_tags_of
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json

_DESCRIBED = re.compile(r"\(layout (\w+); index\.layout chooses another\)$")
_AGREED = 0.7  # corrections, and the shop since, have changed some labels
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
    index = _Index(entries, listing, kind)
    detected = index.detect(found)
    paths = detected.settings.columns.get("path")
    if is_plain and isinstance(paths, list) and "path" not in settings.columns:
        # It may have read only the first of a row's photos.
        choices = [_with_column(detected.settings, "path", names) for names in (paths, paths[0])]
        detected = Detected(max(choices, key=index.likeness), detected.notes)
    if all(re.fullmatch(r"[\d|?]*|\(none\)", entry.label) for entry in entries):
        numbered = detected.settings.model_copy(update={"label_names": settings.label_names})
        detected = Detected(numbered, detected.notes)
    if tables and is_plain and index.likeness(detected.settings).agreement < _AGREED:
        raise PipelineError(
            f"index.columns.label is not set, and {listing.root} has no column like "
            "the one that gave this project's labels. Restore it, or name the column there."
        )
    return detected


class _Likeness(NamedTuple):
    same_labels: int  # less those that differ
    same_boxes: int
    agreement: float  # the share of the images whose old label follows from the new one


@dataclass
class _Index:
    entries: list[Entry]
    listing: Listing
    kind: LabelKind

    def detect(self, settings: IndexSettings) -> Detected:
        """Each question gets the answer that comes nearest to the entries."""
        if self.kind == "tag" and "label" not in settings.columns:
            given = {entry.label for entry in self.entries if not entry.source}
            tags = {tag for label in given for tag in tags_of(label) + unknown_tags_of(label)}
            # A one-hot column's tag is its header.
            columns = {column_of(tag) or tag for tag in tags}
            with suppress(PipelineError):  # or else they came from one cell
                if columns:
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
                        answers.append((self.likeness(answer.settings), answer))
            fitting = [pair for pair in answers if pair[0].agreement >= _AGREED]
            if not fitting:
                raise
            return max(fitting, key=lambda pair: pair[0])[1]

    def likeness(self, settings: IndexSettings) -> _Likeness:
        labels = {entry.path: entry.label for entry in self.entries if not entry.source}
        boxes = {(entry.file, entry.box) for entry in self.entries}
        again = read_layout(self.listing, settings, self.kind).entries
        pairs = Counter(
            (entry.label, labels[entry.path]) for entry in again if entry.path in labels
        )
        commonest = {new: count for (new, _), count in reversed(pairs.most_common())}
        return _Likeness(
            sum(count if new == old else -count for (new, old), count in pairs.items()),
            sum((entry.file, entry.box) in boxes for entry in again),
            sum(commonest.values()) / pairs.total() if pairs else 1,
        )


def _with_column(settings: IndexSettings, meaning: str, names: object) -> IndexSettings:
    return settings.model_copy(update={"columns": {**settings.columns, meaning: names}})
