"""A catalogue's labelled images: a project's own, or anything that `images` may be."""

import os
import shlex
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pipeline_alex.config.loading import CONFIG_FILE
from pipeline_alex.config.schema import IndexSettings, PackSettings
from pipeline_alex.dataset.entry import GALLERY, QUERY, Entry
from pipeline_alex.dataset.index import build_index
from pipeline_alex.dataset.inventory import Inventory
from pipeline_alex.dataset.scan import DatasetScan, images_root
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import cache_folder, digest
from pipeline_alex.indexing import index_of, inventory_of
from pipeline_alex.tasks import task_named
from pipeline_alex.workspace import Project


class LabelledImages:
    """What is at `place` now. None stands for the project in this folder."""

    def __init__(self, place: Path | None) -> None:
        self.project: Project | None = None
        if place is None and not CONFIG_FILE.is_file():
            raise PipelineError(
                "this folder is not a project, so it has no catalogue of its own. Name labelled "
                "images, a table or a project with --catalogue."
            )
        if place is None or (place / CONFIG_FILE).is_file():
            project = self.project = Project.open(place or Path())
            self.task, scan = project.task, project.scan
            corrections = project.path(project.config.index.corrections)
            self._watched = [project.root / CONFIG_FILE, corrections, project.filed.folder]
            self.inventory = inventory_of(project)
        else:
            self.task, self._watched = task_named("match"), []
            scan = DatasetScan(place, IndexSettings(), self.task.label_kind)
            self.inventory = Inventory(_cache_of(place), None, PackSettings().max_bad)
        if place and place != Path():
            command = f"pipeline-alex accept --catalogue {shlex.quote(os.path.abspath(place))}"
            self.inventory = replace(self.inventory, accept_command=command)
        if not scan.images.exists():
            raise PipelineError(f"the catalogue {scan.images} does not exist. Check the path.")
        self.scan = replace(scan, cache=hashes_folder(scan.images))
        self.root = images_root(scan.images)

    def state(self) -> str:
        """Changes with any file, correction or setting. While none does, no image is opened."""
        return digest([[stamp(file) for file in self._watched], self.scan.digest(revision=0)])

    @cached_property
    def entries(self) -> list[Entry]:
        """Every file, with the corrections applied."""
        if self.project:
            index = index_of(self.project, self.scan)
        else:
            index = build_index(self.scan, self.task, 0, None)
        return index.entries

    @cached_property
    def labelled(self) -> list[Entry]:
        """Every image with a label. One that several items share comes once for each."""
        once: dict[tuple[str, str, bool], Entry] = {}
        for status in ("used", "duplicate"):
            for entry in self.entries:
                if entry.status == status and entry.label:
                    once.setdefault((entry.photo, entry.label, entry.role == QUERY), entry)
        if not once:
            raise PipelineError(
                f"the catalogue {self.scan.images} holds no labelled image. Put each product's "
                "photos in a folder of its own, or name a table. search --gallery needs no labels."
            )
        return list(once.values())


def in_gallery(entries: list[Entry]) -> list[bool]:
    """Where the data has queries and a gallery, the gallery is the catalogue."""
    directed = {QUERY, GALLERY} <= {entry.role for entry in entries}
    return [not directed or entry.role != QUERY for entry in entries]


def _cache_of(images: Path) -> Path:
    return cache_folder() / "catalogues" / digest(os.path.abspath(images))


def hashes_folder(images: Path) -> Path | None:
    """In the user's cache, since a server may not be allowed to write to the project."""
    folder = _cache_of(images)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None
