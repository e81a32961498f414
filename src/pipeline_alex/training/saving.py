"""What a run writes: snapshots, its history and model.pt. Only the leader does."""

import time

import numpy as np
from torch import Tensor

from pipeline_alex.console import log
from pipeline_alex.files import write_array, write_csv
from pipeline_alex.models.checkpoint import (
    Checkpoint,
    ResumeState,
    fixed_image_features,
    share_frozen,
)
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.weights import Weights, as_stored_now, weights_of
from pipeline_alex.probe.trained import ProjectModel
from pipeline_alex.training.jobs import TrainingJob
from pipeline_alex.training.learner import Learner
from pipeline_alex.training.snapshots import HISTORY, MODEL, note_seconds, save_snapshot
from pipeline_alex.training.state import TrainState

_HEAD = "head."


class Saver:
    def __init__(self, job: TrainingJob, network: Network, learner: Learner) -> None:
        self.job, self.network, self.learner = job, network, learner
        self.is_leader, self.settings = learner.strategy.group.is_leader, job.config.train
        self._start = as_stored_now(network, job.start.weights)
        resumed = job.start.training
        self._saved_position = (resumed.epoch, resumed.step) if resumed else None
        self._frozen = None
        if job.features and self.is_leader:
            fixed = {name: w for name, w in self._start.items() if not name.startswith(_HEAD)}
            self._frozen = share_frozen(job.folder, fixed)
        self._saved_at = time.monotonic()

    @property
    def is_overdue(self) -> bool:
        waited = time.monotonic() - self._saved_at
        return self.is_leader and waited > 60 * self.settings.snapshot_minutes

    def snapshot(self, state: TrainState) -> None:
        if self.is_leader and state.position != self._saved_position:
            with self.learner.clock("saving"):
                weights = self._tuned() if self._frozen else self._start | self._tuned()
                known = self.learner.objective.uncalibrated
                snapshot = self._checkpoint(weights).replace(
                    calibration=known and known.stored(),
                    training=self._resume_state(state),
                    frozen=self._frozen,
                )
                save_snapshot(self.job.folder, snapshot, self.settings.keep_snapshots)
        self._saved_position, self._saved_at = state.position, time.monotonic()

    def model(self, state: TrainState, val_outputs: Tensor) -> None:
        """From the weights that `evaluated` holds now, calibrated."""
        whole = self.network if self.job.features else self.learner.evaluated
        assert isinstance(whole, Network)
        model = self._checkpoint(self._start | self._tuned()).replace(
            epoch=state.best_row["epoch"], probe=fixed_image_features(whole)
        )
        with self.learner.clock("calibrating"):
            cache = FeatureCache(self.learner.hardware)
            trained = ProjectModel(self.job.project, self.job.data(), model, cache)
            calibration = self.learner.objective.calibrate(val_outputs, trained)
        model = model.replace(calibration=calibration.stored(), seconds=self.learner.clock.read())
        model.save(self.job.folder / MODEL)

    def history(self, state: TrainState) -> None:
        if not self.is_leader:
            return
        first = ["epoch", "lr", "train_loss", "train_error"]
        columns = list(dict.fromkeys([*first, *(name for row in state.history for name in row)]))
        rows = ([row.get(name, "") for name in columns] for row in state.history)
        write_csv(self.job.folder / HISTORY, columns, rows)
        record = [(row["val_error"], row["val_loss"]) for row in state.validated]
        write_array(self.job.folder / "val_record.npy", np.array(record).reshape(-1, 2))

    def _tuned(self) -> Weights:
        prefix = _HEAD if self.job.features else ""
        return {prefix + name: w for name, w in weights_of(self.learner.evaluated).items()}

    def _checkpoint(self, weights: Weights) -> Checkpoint:
        start, provenance = self.job.start, self.job.provenance
        return Checkpoint(
            spec=start.spec, weights=weights, choice=start.choice, provenance=provenance
        )

    def _resume_state(self, state: TrainState) -> ResumeState:
        moments = self.learner.optimizer.state_dict()["state"]
        return ResumeState(
            run=self.job.run_key,
            epoch=state.epoch,
            step=state.step,
            history=state.history,
            tally=state.tally,
            seconds=self.learner.clock.read(),
            optimizer={
                number: {name: value.cpu() for name, value in moment.items() if value is not None}
                for number, moment in moments.items()
            },
            live=weights_of(self.learner.live) if self.settings.is_averaged else None,
            best=None if state.is_at_best else state.best,
        )


def save_untuned(job: TrainingJob) -> None:
    """The fit as it is, with a history that has no score."""
    log.info("train: too few images have a label to validate on, so the fit is not tuned")
    model, total = job.start, sum(job.seconds.values())
    model.replace(
        provenance=job.provenance,
        epoch=0,
        seconds=job.seconds | {"total": total},
        probe=fixed_image_features(model.network(job.config.train.model_names)),
    ).save(job.folder / MODEL)
    columns = ("epoch", "train_loss", "val_loss", "val_score")
    write_csv(job.folder / HISTORY, columns, [(0, "", "", "")])
    write_array(job.folder / "val_record.npy", np.empty((0, 2)))
    note_seconds(job.folder, total)
