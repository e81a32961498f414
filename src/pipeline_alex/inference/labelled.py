"""A catalogue's labelled images: a project's own, or anything that `images` may be."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pipeline_alex.config.loading import CONFIG_FILE
from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.entry import DAMAGED, GALLERY, QUERY, Entry
from pipeline_alex.dataset.index import build_index
from pipeline_alex.dataset.survey import Survey, images_root
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import cache_folder, digest
from pipeline_alex.indexing import index_of
from pipeline_alex.tasks import Task
from pipeline_alex.workspace import Project


class LabelledImages:
    """What is at `place` now. None stands for the project in this folder."""

    def __init__(self, place: Path | None, task: Task) -> None:
        self.project: Project | None = None
        if place is None and not CONFIG_FILE.is_file():
            raise PipelineError(
                "this folder is not a project, so it has no catalogue of its own. Name labelled "
                "images, a table or a project with --catalogue."
            )
        if place is None or (place / CONFIG_FILE).is_file():
            project = self.project = Project.open(place or Path())
            self._task, self._seed, survey = project.task, project.config.seed, project.survey
            self._corrections: Path | None = project.path(project.config.index.corrections)
        else:
            self._task, self._seed, self._corrections = task, 0, None
            survey = Survey(place, IndexSettings(), task.label_kind)
        if not survey.images.exists():
            raise PipelineError(f"the catalogue {survey.images} does not exist. Check the path.")
        self.survey = replace(survey, cache=_hashes_folder(survey.images))
        self.root = images_root(survey.images)

    def state(self) -> str:
        """Changes with any file, correction or setting. While none does, no image is opened."""
        files = [self.project.root / CONFIG_FILE, self._corrections] if self.project else []
        return digest([[stamp(file) for file in files if file], self.survey.digest(revision=0)])

    def entries(self) -> tuple[list[Entry], list[Entry]]:
        """Every image with a label, once; and those that are named but cannot be read."""
        if self.project:
            found = index_of(self.project, self.survey).entries
        else:
            found = build_index(self.survey, self._task, 0, None).entries
        if not (labelled := [entry for entry in found if entry.used and entry.label]):
            raise PipelineError(
                f"the catalogue {self.survey.images} holds no labelled image. Put each product's "
                "photos in a folder of its own, or name a table. search --gallery needs no labels."
            )
        return labelled, [entry for entry in found if entry.status in DAMAGED]


def searched_among(entries: list[Entry]) -> list[bool]:
    """Where the data has queries and a gallery, the gallery is the catalogue."""
    directed = {QUERY, GALLERY} <= {entry.role for entry in entries}
    return [not directed or entry.role != QUERY for entry in entries]


def _hashes_folder(images: Path) -> Path | None:
    """In the user's cache, since a server may not be allowed to write to the project."""
    folder = cache_folder() / "catalogues" / digest(os.path.abspath(images))
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None
