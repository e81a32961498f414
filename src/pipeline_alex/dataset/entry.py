"""One file, or one row of an array file, and what became of it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from itertools import repeat
from pathlib import Path

from pipeline_alex.dataset.hashing import FileKind
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, read_json, write_json
from pipeline_alex.images.box import Box

SPLITS = ("train", "val", "test")
MAX_IMAGES = 5_000_000
USED, UNLABELLED = "used", "unlabelled"
CONFIRMED, MODEL_LABELLED = "confirmed", "model-labelled"
QUERY, GALLERY = "query", "gallery"
# Statuses that count towards pack.max_bad.
DAMAGED = frozenset({"empty", "missing", "unreadable", "too_large"})
LOST = "a link to a folder that is not there; mount its disk"
_FORMAT = 1
# Any other column is stored only if some entry has it off its default.
_FORMAT_1_COLUMNS = "file label split variant role row content status reason scored"
_STORED_NO_ROW = -1
_NO_COLUMNS: Mapping[str, str] = {}


@dataclass(slots=True)
class Entry:
    file: str  # to be joined to the images' root; a filed copy's is absolute
    label: str = ""
    split: str = ""
    variant: str = ""
    role: str = ""  # "A" or "B" where the images came as pairs; or "query" or "gallery"
    row: int | None = None  # its place, if the file is an array of images
    content: str = ""  # equal for equal bytes
    status: str = USED
    reason: str = ""
    scored: bool = True
    box: Box | None = None  # the part of the image that is meant
    shares_file: bool = False  # with another box
    group: str = ""  # images of one group stay in one split
    url: str = ""  # where `file` was downloaded from
    source: str = ""  # "confirmed" or "model-labelled" if its label comes from the corrections
    # The `content` of an earlier file with the same photo, since resized or recompressed.
    original: str = ""
    # For a test image whose label review has mended: the label before that, which is scored.
    unreviewed_label: str = ""
    filed: str = ""  # its path in the project, if it is a copy of a photo that the shop lacks
    # The table's other cells, without the blank ones. It stays last, as it is stored apart.
    columns: Mapping[str, str] = field(default_factory=lambda: _NO_COLUMNS)

    @property
    def path(self) -> str:
        """What identifies the image, in the manifest and in corrections."""
        name = self.url or self.filed or self.file
        if self.shares_file:
            return f"{name}#{self.box_text}"
        return name if self.row is None else f"{name}#{self.row}"

    def path_from(self, root: Path) -> str:
        """Where a user finds the image. `root` is the images' root."""
        return self.path if self.url else os.path.join(root, self.file if self.filed else self.path)

    @property
    def photo(self) -> str:
        """Equal for the files of one photo, whatever they are called and however often saved."""
        return self.original or self.content

    @property
    def packed_label(self) -> str:
        return self.unreviewed_label or self.label

    @property
    def box_text(self) -> str:
        return ",".join(f"{side:g}" for side in self.box or ())

    @property
    def used(self) -> bool:
        return self.status == USED

    @property
    def is_image(self) -> bool:
        return self.row is not None or self.content.startswith(FileKind.IMAGE.value)

    @property
    def is_unlabelled(self) -> bool:
        """It lacks a label, and is not excluded, missing or no image."""
        return self.status == UNLABELLED and self.is_image

    def label_as(self, label: str) -> None:
        """An image that was set aside only for want of a label comes into use."""
        self.label = label
        if self.status == UNLABELLED:
            self.status, self.reason, self.scored = USED, "", True

    def set_aside(self, status: str, reason: str) -> "Entry":
        self.status, self.reason, self.scored = status, reason, False
        return self


def first_split(splits: Iterable[str]) -> str:
    """Train before val before test, so that what was learnt from is never scored; or else ""."""
    return min(filter(None, splits), key=SPLITS.index, default="")


_STORED = [field.name for field in fields(Entry) if field.name != "columns"]


def save_entries(path: Path, entries: list[Entry]) -> None:
    columns, blank = {}, Entry("")
    for name in _STORED:
        values = [getattr(entry, name) for entry in entries]
        if name in _FORMAT_1_COLUMNS.split() or values.count(getattr(blank, name)) < len(values):
            columns[name] = values
    columns["row"] = [_STORED_NO_ROW if row is None else row for row in columns["row"]]
    columns["file"] = [entry.filed or entry.file for entry in entries]  # true in any clone
    write_json(path, {"format": _FORMAT, "columns": columns})


def load_entries(path: Path) -> list[Entry]:
    stored, blank = read_json(path), Entry("")
    if stored is None:
        raise PipelineError(f"{path} is missing or damaged. Run `pipeline-alex index --fresh`.")
    check_format(path, stored["format"], _FORMAT)
    columns, names = stored["columns"], _STORED
    if unknown := columns.keys() - set(names):
        raise PipelineError(f"{path} has the new column {min(unknown)}. Upgrade pipeline-alex.")
    columns["row"] = [None if row == _STORED_NO_ROW else row for row in columns["row"]]
    if "box" in columns:
        columns["box"] = [box and Box(*box) for box in columns["box"]]
    if "filed" in columns:
        project, files = os.path.join(path, "../../.."), columns["file"]  # from results/index/
        for number, filed in enumerate(columns["filed"]):
            if filed:
                files[number] = os.path.abspath(os.path.join(project, filed))
    return list(map(Entry, *(columns.get(name, repeat(getattr(blank, name))) for name in names)))
