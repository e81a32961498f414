"""A project folder: its settings, and where everything lies."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline_alex.config.loading import CONFIG_FILE, load_config
from pipeline_alex.config.schema import Config
from pipeline_alex.data.survey import Survey


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config

    @classmethod
    def open(cls, root: Path = Path(), overrides: Mapping[str, Any] | None = None) -> "Project":
        return cls(root, load_config(root / CONFIG_FILE, overrides))

    def path(self, setting: str) -> Path:
        return self.root / Path(setting).expanduser()

    def results(self, stage: str) -> Path:
        return self.root / "results" / stage

    @property
    def images(self) -> Path:
        return self.path(self.config.images)

    @property
    def scratch(self) -> Path:
        """Locks and caches. Deleting it between runs loses only time."""
        return self.root / ".pipeline-alex"

    @property
    def archive(self) -> Path:
        """The snapshots of runs that other settings have replaced."""
        return self.root / "results" / "archive"

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.images, self.config.index, self.config.task, self.root, self.scratch)


@dataclass(frozen=True)
class Job:
    """What a stage's function is given."""

    project: Project
    folder: Path
    revision: int
    settings: dict[str, Any]  # those that can change the result, by dotted name
    upstream: dict[str, str]  # a hash of what each earlier stage made
    cores: int
    fresh: bool = False
