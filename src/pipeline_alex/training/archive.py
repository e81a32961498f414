"""Which run a job's settings belong to, and keeping the runs that other settings replace."""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pipeline_alex.config.schema import CONTINUES, ELASTIC, TrainSettings, names_of_kind
from pipeline_alex.console import log
from pipeline_alex.files import digest, digest_file, read_json, replacing, write_json
from pipeline_alex.models import shared_weights
from pipeline_alex.models.tensor_files import Damaged, read_tensors
from pipeline_alex.records import Stored
from pipeline_alex.training.snapshots import HISTORY, MODEL, RUN_FILE, positions
from pipeline_alex.workspace import Inputs, Job

# The newest runs keep all their snapshots. An older one keeps the last, which brings it back.
_UNPRUNED_RUNS = 3
# Only what `_put_away` named is pruned. Anything else there is the user's.
_DATED = "[0-9]" * 8 + "-" + "[0-9]" * 6 + "-" + "[0-9]" * 9
_FROZEN = "frozen-*.pt"


@dataclass
class TrainingRun:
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
        project, archived = self.job.project, []
        if is_other := continued != folder:
            folder = folder.resolve()  # a link to a larger disk stays
            archived.append(self._put_away(folder))
            if continued:
                log.info(
                    f"train: these settings were trained before; taking that run from {continued}"
                )
                shutil.move(continued, folder)
        facts = read_json(folder / RUN_FILE) or {}
        facts |= {"format": 1, "settings": self.identity.stored()}
        write_json(folder / RUN_FILE, facts, indent=1)
        if continued and is_other:
            _make_whole(folder)
        archived.append(self._archive_before_extending(folder))
        for run in filter(None, archived):
            share_frozen_weights(run)
        prune_snapshots(project.archive, project.start_file())

    def _can_continue(self, folder: Path) -> bool:
        found, last = positions(folder), (self.job.project.config.train.epochs, 0)
        return bool(found) and found[-1][1].stem.endswith(self.key[:8]) and found[-1][0] <= last

    def _put_away(self, folder: Path) -> Path | None:
        if not (positions(folder) or (folder / MODEL).exists()):
            shutil.rmtree(folder)
            return None
        target, why = self._new_place(), self._why_not_continued(folder)
        shutil.move(folder, target)
        log.info(f"train: starting again ({why}). The earlier run is kept in {target}")
        return target

    def _archive_before_extending(self, folder: Path) -> Path | None:
        """A run that is now to end elsewhere will write over the model that it ended with."""
        try:
            then = _train_settings(read_tensors(folder / MODEL, {"spec"}))
        except Damaged:
            return None
        now, facts = self.job.project.config.train, read_json(folder / RUN_FILE)
        if (then["epochs"], then["patience"]) == (now.epochs, now.patience):
            return None
        if facts.get("archived") == (model := digest_file(folder / MODEL)):
            return None  # before this run was interrupted
        target = self._new_place()
        for name in filter(lambda name: (folder / name).exists(), (MODEL, HISTORY, RUN_FILE)):
            with replacing(target / name) as partial:
                shutil.copyfile(folder / name, partial)
        write_json(folder / RUN_FILE, facts | {"archived": model}, indent=1)
        log.info(f"train: the model so far is kept in {target}")
        return target

    def _new_place(self) -> Path:
        archive = self.job.project.archive
        archive.mkdir(parents=True, exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(seconds))
        return archive / f"{stamp}-{nanoseconds:09}"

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


def share_frozen_weights(run: Path) -> None:
    """Store them once for the whole archive. A fine-tuned model stays as it is."""
    files = list(run.glob(_FROZEN))
    with suppress(Damaged):
        model = read_tensors(run / MODEL, {"spec"})
        is_only_fitted = model.get("epoch") == 0 and model["spec"].get("projection")
        if files or is_only_fitted or _train_settings(model)["freeze"]:
            files.append(run / MODEL)
    for path in files:
        with suppress(Damaged):
            shared_weights.share_weights(path, run.parent / shared_weights.FOLDER)


def _train_settings(model: Stored) -> Stored:
    settings = (model.get("provenance") or {}).get("settings", {})
    return {**TrainSettings().model_dump(), **settings.get("train", {})}


def _make_whole(run: Path) -> None:
    """DVC versions the current run, and users copy its model, so it needs nothing outside."""
    for path in (run / MODEL, *run.glob(_FROZEN)):
        with suppress(Damaged):  # training writes it again
            shared_weights.write_whole(path, path)


def prune_snapshots(archive: Path, in_use: Path | None) -> None:
    runs = [run for run in sorted(archive.glob(_DATED)) if positions(run)]
    for run in runs[:-_UNPRUNED_RUNS]:
        for _, snapshot in positions(run)[:-1]:
            if not (in_use and snapshot.resolve() == in_use.resolve()):
                snapshot.unlink()
