"""Where a catalogue comes from: labelled images, a project's batches, or a release."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.config.loading import CONFIG_FILE
from pipeline_alex.console import log
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.inventory import INVENTORY, Known
from pipeline_alex.dataset.pins import CORRECTIONS_LOCK
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.images.decode import Pixels
from pipeline_alex.images.opening import BadImage
from pipeline_alex.matching.calibration import (
    MAX_FITTED_PHOTOS,
    MatchCalibration,
    calibrate_matching,
)
from pipeline_alex.matching.episodes import HeldOut, LabelledCatalogue
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.photos import Photos
from pipeline_alex.metrics.arrays import Mask
from pipeline_alex.packing.originals import FileChanged, arrays_kept_open, entry_pixels
from pipeline_alex.packing.packed import CONTENTS
from pipeline_alex.serving.cached import CATALOGUE, cached_rows
from pipeline_alex.serving.filed_photos import with_filed_reframed
from pipeline_alex.serving.labelled import LabelledImages, in_gallery
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.packed_entries import packed_entries
from pipeline_alex.serving.release import MANIFEST, PICTURES, Release, is_release
from pipeline_alex.workspace import SCRATCH, Project


@dataclass(frozen=True)
class CataloguePhotos:
    """The photos that are searched, sorted by label, as a model describes them."""

    root: Path  # that the entries' files start from
    entries: list[Entry]
    photos: Photos
    matching: MatchCalibration | None  # the model's own, or else one that was fitted on them
    has_tags: bool  # for labels, and not products or classes
    files: Collection[str] = ()  # that were read, and so must not be written
    inventory: Known | None = None


class Source(Protocol):
    def state(self) -> str:
        """Changes with anything that `read` reads. It is quick, and opens no image."""

    def refusal_state(self) -> object:
        """While this and `state` stay the same, a refusal for lost photos stands."""

    def read(self, model: Model, earlier: Known | None) -> CataloguePhotos:
        """`earlier` is the inventory that this process was last given."""


def source_at(place: Path | None, earlier: Source | None = None) -> Source:
    """Once a catalogue has read the raw images, losing them is an error, even with batches."""
    if place and is_release(place):
        return _Released(place)
    if place and (place / CONFIG_FILE).is_file() and not isinstance(earlier, _Images):
        project = Project.open(place)
        # An empty folder, where this working copy has seen photos, is a disk that is not mounted.
        is_unmounted = project.images.exists() and (project.scratch / INVENTORY).exists()
        is_packed = (project.results("pack") / CONTENTS).is_file()
        if is_packed and not (project.has_images or is_unmounted):
            return _Batches(project)
    return _Images(LabelledImages(place))


def place_of(model: Model) -> Path | None:
    """The release that the model is, or else the project that it lies in, or else this one."""
    if model.is_release:
        return model.path if model.path.absolute() == model.file.parent else model.file.parent
    for folder in model.file.resolve().parents:
        # Other tools have a config/config.yaml too.
        has_run = (folder / SCRATCH).is_dir() or (folder / "results/train").is_dir()
        if has_run and (folder / CONFIG_FILE).is_file():
            return Path() if folder == Path.cwd() else folder
    return Path() if CONFIG_FILE.is_file() else None


def place_for_command(model: Model, given: Path | None) -> Path | None:
    """A command that is run in a project asks about that one, unless its model is a release."""
    if given is None and not model.is_release and CONFIG_FILE.is_file():
        return Path()
    return given or place_of(model)


@dataclass(frozen=True)
class _Images:
    images: LabelledImages

    def state(self) -> str:
        return self.images.state()

    def refusal_state(self) -> object:
        return self.images.inventory.stamps()

    def read(self, model: Model, earlier: Known | None) -> CataloguePhotos:
        images = self.images
        inventory = images.inventory.check(images.entries, earlier)
        known, photos = _described(model, images.root, images.labelled, images.scan.forget)
        if len(known) < len(images.labelled):
            images.inventory.check_decoded(images.entries)
        if images.project:  # a photo counts as filed even after the shop has taken it
            filed = images.project.filed.contents()
            photos = with_filed_reframed(model, images.root, known, photos, filed)
        return CataloguePhotos(
            images.root,
            *_searched(model, known, photos, in_project=images.project is not None),
            has_tags=images.task.label_kind == "tag",
            files={entry.file for entry in known} | set(images.scan.parsed.read),
            inventory=inventory,
        )


@dataclass(frozen=True)
class _Batches:
    """For a clone that has no raw images."""

    project: Project

    def state(self) -> str:
        folder = self.project.results("pack")
        files = [self.project.root / CORRECTIONS_LOCK, *sorted(folder.glob("*.*"))]
        return digest(list(map(stamp, files)))

    def refusal_state(self) -> object:
        return None

    def read(self, model: Model, earlier: Known | None) -> CataloguePhotos:
        project = self.project
        entries, filed = packed_entries(project, model.framing)
        log.warning(
            f"There are no raw images at {project.images}, so the catalogue is the packed batches."
        )
        known, photos = _described(model, project.root, entries, lambda file: None)
        photos = with_filed_reframed(model, project.root, known, photos, filed)
        return CataloguePhotos(
            project.root,
            *_searched(model, known, photos, in_project=True),
            has_tags=project.task.label_kind == "tag",
        )


@dataclass(frozen=True)
class _Released:
    folder: Path

    def state(self) -> str:
        return digest(stamp(self.folder / MANIFEST))

    def refusal_state(self) -> object:
        return None

    def read(self, model: Model, earlier: Known | None) -> CataloguePhotos:
        release = Release.read(self.folder)
        if release.model.digest != model.digest:
            raise PipelineError(
                f"the catalogue in {self.folder} is that of another model. "
                "Open that folder as the model."
            )
        own = release.entries(self.folder)
        rows = own.picture, own.picture_content, own.label, own.variant, own.columns
        entries = [
            Entry(f"{PICTURES}/{name}", label, variant=variant, content=content, columns=columns)
            for name, content, label, variant, columns in zip(*rows, strict=True)
        ]
        return CataloguePhotos(
            self.folder,
            entries,
            Photos.from_records(release.records(self.folder)),
            _own_matching(model) or release.fitted_matching,
            has_tags=model.tag_rule is not None,
        )


def _own_matching(model: Model) -> MatchCalibration | None:
    return model.matching if model.matching and model.matching.assigner else None


def _searched(
    model: Model, entries: list[Entry], photos: Photos, *, in_project: bool
) -> tuple[list[Entry], Photos, MatchCalibration | None]:
    """Those in the gallery, and the calibration to search them with."""
    is_gallery, matching = np.array(in_gallery(entries)), _own_matching(model)
    if not (matching or model.classes):
        matching = _fitted_on(entries, photos, is_gallery, in_project)
    searched = photos if is_gallery.all() else photos[is_gallery]
    return list(compress(entries, is_gallery)), searched, matching


def _described(
    model: Model, root: Path, labelled: list[Entry], forget_hash: Callable[[str], None]
) -> tuple[list[Entry], Photos]:
    """The labelled images that can be decoded, by label. The others are set aside."""
    entries = sorted(labelled, key=lambda entry: entry.label)
    # Several items can share a photo, which is then described once.
    once = {entry.content: entry for entry in reversed(entries)}
    named = {os.path.join(root, entry.path): entry for entry in reversed(once.values())}
    contents = {name: entry.content for name, entry in named.items()}

    def read(name: str) -> tuple[str, Pixels]:
        entry = named[name]
        try:
            return contents[name], entry_pixels(root, entry, model.framing)
        except FileChanged as error:
            forget_hash(entry.file)
            raise BadImage("unreadable", "it changed while it was being read") from error

    with arrays_kept_open():
        decoded, records = cached_rows(
            model, contents, CATALOGUE, read, model.describe_known_pixels
        )
    rows = {contents[name]: row for row, name in enumerate(decoded)}
    for entry in entries:
        if entry.content not in rows:
            entry.set_aside("unreadable", "it cannot be decoded")
    known = [entry for entry in entries if entry.content in rows]
    return known, Photos.from_records(records[[rows[entry.content] for entry in known]])


def numbered(values: Sequence[object]) -> NDArray[np.int64]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def _fitted_on(
    entries: list[Entry], photos: Photos, is_gallery: Mask, in_project: bool
) -> MatchCalibration | None:
    """For a model that holds no probabilities: on a project's val, or else on the catalogue."""
    rows = np.flatnonzero(
        [e.scored and e.split == "val" if in_project else e.used for e in entries]
    )
    if not len(rows):
        return None
    labels = numbered([entry.label for entry in entries])
    variants = numbered([(entry.label, entry.variant or entry.content) for entry in entries])
    rows = rows[:MAX_FITTED_PHOTOS]
    is_query = ~is_gallery | is_gallery.all()
    val = LabelledEmbeddings(photos.embeddings, labels, variants, is_query, is_gallery).take(rows)
    held_out = HeldOut(LabelledCatalogue(photos, labels, variants, is_gallery), rows)
    matching = calibrate_matching(val, [held_out])
    if not matching.assigner:
        return None
    if not in_project:
        log.warning(
            "the model holds no probabilities of items, so they were fitted on the catalogue. "
            "They are overconfident if the model was trained on it."
        )
    return matching
