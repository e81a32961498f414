"""Which run a job's settings belong to, and keeping the runs that other settings replace."""

import shutil
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pipeline_alex.config.schema import CONTINUES, ELASTIC, names_of_kind
from pipeline_alex.console import log
from pipeline_alex.files import digest, read_json, write_json
from pipeline_alex.training.snapshots import MODEL, RUN_FILE, positions
from pipeline_alex.workspace import Inputs, Job

# Runs longer than this are never deleted from the archive; of the others, a few are kept.
_LONG_RUN_SECONDS, _SHORT_RUNS_KEPT = 600, 3
# Only what `_put_away` named is trimmed. Anything else there is the user's.
_DATED = "[0-9]" * 8 + "-" + "[0-9]" * 6 + "-" + "[0-9]" * 9


@dataclass
class Run:
    """Training from one start, under settings that differ only in those that let it continue."""

    job: Job

    @cached_property
    def identity(self) -> Inputs:
        job, train = self.job, self.job.project.config.train
        free = names_of_kind(train, CONTINUES) - {"epochs" if train.schedule == "cosine" else ""}
        settings = {name: v for name, v in job.inputs.settings.items() if name not in free}
        settings["strategy"] = train.strategy if train.strategy in ELASTIC else "ddp"
        settings["code revision"] = job.revision
        return Inputs(settings, {**job.inputs.hashes, "the data": digest(job.upstream)})

    @property
    def key(self) -> str:
        return digest(self.identity.stored())

    def folder_to_continue(self) -> Path | None:
        """The stage's own, or else the archived one that got furthest."""
        project = self.job.project
        if self.job.fresh:
            return None
        if self._can_continue(current := project.results("train")):
            return current
        earlier = filter(self._can_continue, project.archive.glob("*"))
        return max(earlier, key=lambda old: (positions(old)[-1][0], old.name), default=None)

    def move_in(self, folder: Path, continued: Path | None) -> None:
        """Make `folder` this run's, archiving whatever other run it holds."""
        project = self.job.project
        if continued != folder:
            folder = folder.resolve()  # a link to a larger disk stays
            self._put_away(folder)
            if continued:
                log.info(
                    f"train: these settings were trained before; taking that run from {continued}"
                )
                shutil.move(continued, folder)
        facts = read_json(folder / RUN_FILE) or {}
        facts |= {"format": 1, "settings": self.identity.stored()}
        write_json(folder / RUN_FILE, facts, indent=1)
        trim_archive(project.archive, project.start_file())

    def _can_continue(self, folder: Path) -> bool:
        found, last = positions(folder), (self.job.project.config.train.epochs, 0)
        return bool(found) and found[-1][1].stem.endswith(self.key[:8]) and found[-1][0] <= last

    def _put_away(self, folder: Path) -> None:
        if not (positions(folder) or (folder / MODEL).exists()):
            shutil.rmtree(folder)
            return
        archive, why = self.job.project.archive, self._why_not_continued(folder)
        archive.mkdir(parents=True, exist_ok=True)
        target = archive / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9:09}"
        shutil.move(folder, target)
        log.info(f"train: starting again ({why}). The earlier run is kept in {target}")

    def _why_not_continued(self, folder: Path) -> str:
        if self.job.fresh:
            return "forced"
        stored = (read_json(folder / RUN_FILE) or {}).get("settings")
        before = Inputs.from_stored(stored) if stored else self.identity
        why = self.identity.changes_since(before)
        if before.settings.get("epochs") != self.identity.settings.get("epochs"):
            why.append("a cosine schedule is spread over all its epochs")
        otherwise = "it has passed train.epochs" if positions(folder) else "it has no snapshot"
        return "; ".join(why) or otherwise


def trim_archive(archive: Path, in_use: Path | None) -> None:
    short = [
        old
        for old in sorted(archive.glob(_DATED))
        if (read_json(old / RUN_FILE) or {}).get("seconds", _LONG_RUN_SECONDS) < _LONG_RUN_SECONDS
        and not (in_use and old.resolve() in in_use.resolve().parents)
    ]
    for old in short[:-_SHORT_RUNS_KEPT]:
        log.info(f"train: deleting {old}, which took under {_LONG_RUN_SECONDS // 60} minutes")
        shutil.rmtree(old)
