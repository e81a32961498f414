"""A project folder, and what a stage's function is given to work in it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pipeline_alex.config.loading import CONFIG_FILE, read_settings
from pipeline_alex.config.schema import Config
from pipeline_alex.dataset.corrections import Correction, read_corrections, review_answers
from pipeline_alex.dataset.filed import FiledPhotos
from pipeline_alex.dataset.pinned_corrections import PinnedCorrections
from pipeline_alex.dataset.pins import CORRECTIONS_LOCK, applied_answers
from pipeline_alex.dataset.scan import DOWNLOADS, DatasetScan
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import home_expanded
from pipeline_alex.records import Stored
from pipeline_alex.tasks import Task, checked_config, task_named
from pipeline_alex.versioning import track_images

SCRATCH = ".pipeline-alex"
_HASH_PREFIX = "content of "  # how format 1 tells a hash from a setting


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config

    @classmethod
    def open(cls, root: Path = Path(), overrides: Mapping[str, object] | None = None) -> "Project":
        return cls(root, checked_config(*read_settings(root / CONFIG_FILE, overrides)))

    def path(self, setting: str) -> Path:
        return self.root / home_expanded(setting)

    def is_among_images(self, path: Path) -> bool:
        """Whether a file there would be read as data. A scan skips the project's own folder."""
        images, place, root = self.images.resolve(), path.resolve(), self.root.resolve()
        is_skipped = place.is_relative_to(root) and root.is_relative_to(images)
        return place.is_relative_to(images) and not is_skipped

    def results(self, stage: str) -> Path:
        return self.root / "results" / stage

    @property
    def task(self) -> Task:
        return task_named(self.config.task)

    @property
    def images(self) -> Path:
        return self.path(self.config.images)

    @property
    def has_images(self) -> bool:
        """A quick look. A disk that is not mounted leaves an empty folder."""
        return self.images.is_file() or any(self.images.glob("[!.]*"))

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def scratch(self) -> Path:
        """Locks and caches. Deleting it between runs loses only time."""
        return self.root / SCRATCH

    @property
    def archive(self) -> Path:
        """The training runs that other settings have replaced."""
        return self.root / "results" / "archive"

    @cached_property
    def scan(self) -> DatasetScan:
        return DatasetScan(
            self.images, self.config.index, self.task.label_kind, self.root, self.scratch
        )

    @property
    def filed(self) -> FiledPhotos:
        return FiledPhotos(self.root, self.scratch, self.images)

    def corrections(self) -> PinnedCorrections:
        """As they are now."""
        path = self.path(self.config.index.corrections)
        return PinnedCorrections.read(path, self.root / CORRECTIONS_LOCK)

    def answers(self) -> list[Correction]:
        """What people have answered in review, as the last `index` applied it."""
        if (lock := self.root / CORRECTIONS_LOCK).is_file():
            return applied_answers(lock)
        # Until `index` has pinned the rows, they mean what they say.
        rows = read_corrections(self.path(self.config.index.corrections))
        return review_answers([row for row, _ in rows])

    def keep_data(self) -> None:
        """Keep how the images were read, and version the raw, downloaded and filed ones."""
        self.scan.remember()
        for folder in (self.images, self.root / DOWNLOADS, self.filed.folder):
            if folder.exists():
                track_images(self.root, folder)

    def start_file(self) -> Path | None:
        """Where `train.start_from` is now. A new run moves the snapshots to the archive."""
        if not self.config.train.start_from:
            return None
        path = self.path(self.config.train.start_from)
        if path.resolve() == (self.results("train") / "model.pt").resolve():
            raise PipelineError(
                f"train.start_from is {path}, which training replaces. "
                "Name a snapshot, or copy the model elsewhere and name the copy."
            )
        if path.is_file() or path.parent.name != "snapshots":
            return path
        return next(self.archive.glob(f"*/snapshots/{path.name}"), path)


@dataclass(frozen=True)
class Inputs:
    """What can change a stage's result, other than its code and the stages before it."""

    settings: Mapping[str, object]  # by dotted name
    hashes: Mapping[str, str | None] = field(default_factory=dict)  # of files, by what they are

    @classmethod
    def from_stored(cls, stored: Stored) -> "Inputs":
        hashes = {name for name in stored if name.startswith(_HASH_PREFIX)}
        return cls(
            {name: value for name, value in stored.items() if name not in hashes},
            {name.removeprefix(_HASH_PREFIX): stored[name] for name in sorted(hashes)},
        )

    def stored(self) -> Stored:
        return {**self.settings, **{_HASH_PREFIX + name: h for name, h in self.hashes.items()}}

    def changes_since(self, old: "Inputs") -> list[str]:
        changes = []
        for name in {**self.settings, **old.settings}:
            before, now = (side.settings.get(name, "(default)") for side in (old, self))
            if before != now:
                changes.append(f"{name} {before} -> {now}")
        names = {**self.hashes, **old.hashes}
        return changes + [f"{n} changed" for n in names if self.hashes.get(n) != old.hashes.get(n)]


@dataclass(frozen=True)
class Job:
    project: Project
    revision: int
    inputs: Inputs
    upstream: Mapping[str, str]  # a hash of what each earlier stage made
    corrections: PinnedCorrections | None  # that the run began with; None once `index` is past
    cores: int
    fresh: bool
    has_result: bool  # from an earlier run, which stands until `start_writing`
    # Withdraws that result and returns the stage's folder. Call it after all that can be checked.
    start_writing: Callable[[], Path]
