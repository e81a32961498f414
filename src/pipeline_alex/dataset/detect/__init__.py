"""Layout detection: working out the settings that read a user's images.

`detect` goes through these steps, and raises a `SettingQuestion` wherever the data is ambiguous:

1. `table_search` finds the files that name images, and the columns whose headers are known.
2. `label_search` looks further for labels where no header gave any.
3. `layout_choice` decides whether the folders or the tables give the labels.
4. `table_settings` writes the result as settings, for the readers in `layouts`.
"""

from dataclasses import dataclass
from typing import Any

from pipeline_alex.config.schema import IndexSettings, listed
from pipeline_alex.dataset.detect.label_search import find_labels
from pipeline_alex.dataset.detect.layout_choice import choose_layout
from pipeline_alex.dataset.detect.table_search import ONLY_TABLES, TableSearch
from pipeline_alex.dataset.detect.table_settings import table_settings
from pipeline_alex.dataset.layouts import nothing_found
from pipeline_alex.dataset.layouts.columns import no_column
from pipeline_alex.dataset.layouts.finder import ImageFinder
from pipeline_alex.dataset.layouts.idx import IDX_IMAGES
from pipeline_alex.dataset.layouts.label_files import stem_of
from pipeline_alex.dataset.layouts.label_schema import LabelKind
from pipeline_alex.dataset.layouts.path_info import split_named
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.dataset.walk import Listing
from pipeline_alex.errors import PipelineError

DETECTED = ("layout", "table", "format", "columns", "label_names", "separator")
_UNREAD_TABLES = (".xls", ".ods", ".mat", ".csv.gz", ".json.gz", ".jsonl.gz")


@dataclass(frozen=True)
class DetectedLayout:
    settings: IndexSettings
    notes: list[str]  # on the files that were passed over


def detect(listing: Listing, settings: IndexSettings, kind: LabelKind) -> DetectedLayout:
    if settings.layout == "auto" and not settings.table:
        layout = "names" if settings.pattern else _arrays(listing)
        if layout:
            settings = settings.model_copy(update={"layout": layout})
        if layout in ("batches", "idx"):
            return DetectedLayout(settings, [])
    search = TableSearch(ImageFinder(listing, settings.download), settings, kind)
    search.run()
    if settings.layout not in ("folders", "names"):
        find_labels(search)
    _check_named_columns(search)
    if not search.found and settings.layout in ("table", "lists"):
        raise nothing_found(listing, settings)
    unread = [name for name in search.rest if search.mentions_images(name)]
    if not search.found and settings.layout == "auto" and search.finder.images:
        _check_nothing_is_unread(search, unread)
    notes = [f"{name} mentions the images, but no table can be read from it." for name in unread]
    if not (search.labelled or search.folder_labels or notes) and search.rest:
        notes = [f"No table of the images can be read from {', '.join(search.rest[:5])}."]
    values: dict[str, Any] = {"layout": choose_layout(search)}
    if search.found:
        values |= table_settings(search, values["layout"])
    return DetectedLayout(settings.model_copy(update=values), search.notes + notes[:5])


def _arrays(listing: Listing) -> str:
    if any(name.endswith(".hkl") for name in listing.files):
        return "batches"
    return "idx" if any("ubyte" in n and IDX_IMAGES.fullmatch(n) for n in listing.files) else ""


def _check_named_columns(search: TableSearch) -> None:
    for meaning, names in search.settings.columns.items():
        if not names or any(meaning in each.source.named for each in search.found):
            continue
        if not search.found:
            raise PipelineError(
                f"index.columns.{meaning} is {names!r}, but no table in {search.finder.root} "
                "names the images under these headers. Fix that setting."
            )
        tables = [each.chooser.table for each in search.found]
        lacking = [name for name in listed(names) if not any(t.by_header(name) for t in tables)]
        place = ", ".join(each.source.name for each in search.found[:6])
        raise no_column(meaning, (lacking or listed(names))[0], place, tables)


def _check_nothing_is_unread(search: TableSearch, unread: list[str]) -> None:
    """Folders give the labels, or none, only where no file may have been meant to."""
    files = search.finder.files
    if not search.folder_labels:
        tables = [n for n in search.rest if n.lower().endswith(ONLY_TABLES) or not files[n][0]]
        tables += [name for name in search.rest if split_named(stem_of(name))]
        unread = unread + tables + [n for n in files if n.lower().endswith(_UNREAD_TABLES)]
    if not unread:
        return
    text = (
        f"images: {search.finder.root / unread[0]} may describe the images, but no table of their "
        "paths can be read from it. To use it, save it as CSV with a path and a label column, or "
        "name its columns in index.columns."
    )
    if search.folders and not search.folder_labels:
        raise PipelineError(text)
    option = SettingOption("index.layout", "folders", search.without_labels)
    raise SettingQuestion(f"{text} It can also be left out.", [option])
