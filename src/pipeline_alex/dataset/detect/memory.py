"""A project whose settings leave its layout open keeps the first reading."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.detect import DETECTED, Detected, dated, detect
from pipeline_alex.dataset.entry import Entry, load_entries
from pipeline_alex.dataset.layouts import ARRAYS, is_complete, read_layout
from pipeline_alex.dataset.layouts.reading import LabelKind
from pipeline_alex.dataset.question import Question
from pipeline_alex.dataset.tags import column_of, tags_of
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json, write_json

LAYOUT_FILE = Path("config/layout.json")
_FORMAT = 1
_WHERE = ("images", "labels", "layout", "table", "pattern")  # these settle which files are read
# How an index described its reading before any was written down.
_DESCRIBED = re.compile(r"\(layout (\w+); index\.layout chooses another\)$")
_TASKS = {"item": "match", "class": "classify", "tag": "tag"}


class Memory:
    def __init__(
        self, project: Path, images: Path, settings: IndexSettings, kind: LabelKind
    ) -> None:
        self.project, self.settings, self.kind = project, settings, kind
        place = images.absolute()
        with suppress(ValueError):
            place = place.relative_to(project.absolute())
        asked = settings.model_dump(mode="json", include={*DETECTED, "pattern"})
        self.asked = {"images": str(place), "labels": kind, **asked}

    def recall(self, listing: Listing) -> Detected:
        """What was found before. A changed setting is worked out again, from the same tables."""
        if not (self.project / LAYOUT_FILE).exists():
            return self._as_indexed(listing) or detect(listing, self.settings, self.kind)
        asked, found = self._stored()
        if asked == self.asked:
            return Detected(found, [])
        settings = self.settings
        if found.layout in ("table", "lists") and all(
            asked[key] == self.asked[key] for key in _WHERE
        ):
            settings = settings.model_copy(
                update={"layout": found.layout, "table": list(found.tables)}
            )
        return detect(listing, settings, self.kind)

    def keep(self, found: IndexSettings) -> None:
        values = found.model_dump(mode="json", include=set(DETECTED))
        stored = {"format": _FORMAT, "asked": self.asked, "found": values}
        if read_json(self.project / LAYOUT_FILE) != stored:
            write_json(self.project / LAYOUT_FILE, stored, indent=1)

    def _stored(self) -> tuple[dict[str, Any], IndexSettings]:
        stored = read_json(path := self.project / LAYOUT_FILE)
        try:
            check_format(path, stored["format"], _FORMAT)
            asked = {key: stored["asked"][key] for key in self.asked}
            return asked, IndexSettings(**self.settings.model_dump() | stored["found"])
        except (TypeError, KeyError, ValueError):
            raise PipelineError(
                f"{path} is damaged. Restore it from git, or delete it to have the layout detected."
            ) from None

    def _as_indexed(self, listing: Listing) -> Detected | None:
        """The reading in an index from before that file, if the settings are still the same."""
        folder = self.project / "results" / "index"
        about, receipt = read_json(folder / "layout.json"), read_json(folder / "receipt.json")
        if not (about and (described := _DESCRIBED.search(about["layout"]))):
            return None
        before = receipt["settings"] if receipt else {}
        now = self.asked | {"task": _TASKS[self.kind]}
        if any(before.get(k, now[k]) != now[k] for k in ("task", "layout", "table", "pattern")):
            return None
        entries = load_entries(folder / "entries.json")
        if listing.walked and not any(
            entry.url or entry.file in listing.files for entry in entries
        ):
            return None  # `images` is another folder now
        tables = [dated(e.file) for e in entries if e.reason == "describes the images"]
        values: dict[str, Any] = {"layout": described[1]}
        if tables and described[1] not in ARRAYS and listing.walked:
            values["table"] = self.settings.table or list(dict.fromkeys(tables))
        if tables and " export " not in about["layout"] and self.settings.format == "auto":
            values["format"] = "plain"
        settings = self.settings.model_copy(update=values)
        if is_complete(settings):
            return Detected(settings, [])
        is_same = before.get("columns", now["columns"]) == now["columns"]
        return self._detect_as(entries if is_same else None, listing, settings)

    def _detect_as(
        self, entries: list[Entry] | None, listing: Listing, settings: IndexSettings
    ) -> Detected:
        """Each question gets the answer that comes nearest to these entries."""
        if entries is None:
            return detect(listing, settings, self.kind)
        tags = (
            {tag for e in entries if not e.source for tag in tags_of(e.label)}
            if self.kind == "tag"
            else ()
        )
        if "label" not in settings.columns and tags and all(names := set(map(column_of, tags))):
            with suppress(
                PipelineError
            ):  # a correction may have named a column that the table lacks
                columns = settings.columns | {"label": sorted(names)}
                return detect(listing, settings.model_copy(update={"columns": columns}), self.kind)
        try:
            return detect(listing, settings, self.kind)
        except Question as question:
            stored = {(entry.path, entry.label) for entry in entries} | {
                (e.file, e.box) for e in entries
            }
            nearness: list[tuple[int, Detected]] = []
            for option in question.options:
                if (meaning := option.key.removeprefix("index.columns.")) != option.key:
                    columns = {**settings.columns, meaning: option.value}
                    with suppress(PipelineError):
                        found = self._detect_as(
                            entries, listing, settings.model_copy(update={"columns": columns})
                        )
                        again = read_layout(listing, found.settings, self.kind).entries
                        alike = sum(
                            ((e.path, e.label) in stored) + ((e.file, e.box) in stored)
                            for e in again
                        )
                        nearness.append((alike, found))
            if not nearness:
                raise
            return max(nearness, key=lambda pair: pair[0])[1]
