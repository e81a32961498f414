"""config/layout.json: the layout that was detected once, for settings that leave it open."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.detect import DETECTED, DetectedLayout, detect
from pipeline_alex.dataset.detect.earlier_index import detect_from_index
from pipeline_alex.dataset.layouts.label_schema import LabelKind
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json, write_json

LAYOUT_FILE = Path("config/layout.json")
_FORMAT = 1
_WHERE = ("images", "labels", "layout", "table", "pattern")  # these settle which files are read


class SavedLayout:
    def __init__(
        self, project: Path, images: Path, settings: IndexSettings, kind: LabelKind
    ) -> None:
        self.project, self.settings, self.kind = project, settings, kind
        place = images.absolute()
        with suppress(ValueError):
            place = place.relative_to(project.absolute())
        asked = settings.model_dump(mode="json", include={*DETECTED, "pattern"})
        self.asked = {"images": str(place), "labels": kind, **asked}

    def recall(self, listing: Listing) -> DetectedLayout:
        """What was found before. A changed setting is worked out again, from the same tables."""
        if not (self.project / LAYOUT_FILE).exists():
            earlier = detect_from_index(
                self.project / "results/index", listing, self.settings, self.kind
            )
            return earlier or detect(listing, self.settings, self.kind)
        asked, found = self._stored()
        if asked == self.asked:
            return DetectedLayout(found, [])
        settings = self.settings
        reads_same_files = all(asked[key] == self.asked[key] for key in _WHERE)
        if found.layout in ("table", "lists") and reads_same_files:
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
        path = self.project / LAYOUT_FILE
        stored = read_json(path)
        try:
            check_format(path, stored["format"], _FORMAT)
            asked = {key: stored["asked"][key] for key in self.asked}
            return asked, IndexSettings(**self.settings.model_dump() | stored["found"])
        except (TypeError, KeyError, ValueError):
            raise PipelineError(
                f"{path} is damaged. Restore it from git, or delete it to have the layout detected."
            ) from None
