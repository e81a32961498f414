"""The one training loop, and the state that lets it stop and carry on anywhere."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from pipeline_alex.config.schema import Config
from pipeline_alex.console import Progress, log
from pipeline_alex.data.packed import Packed
from pipeline_alex.errors import Interrupted, PipelineError
from pipeline_alex.files import write_array, write_csv
from pipeline_alex.machine import keep_freed_memory, usable_cores
from pipeline_alex.models import store
from pipeline_alex.models.device import explained_memory_errors, find_hardware
from pipeline_alex.strategies import make_strategy
from pipeline_alex.strategies.stopwatch import Stopwatch
from pipeline_alex.strategies.team import Team
from pipeline_alex.training.learner import Batch, Learner
from pipeline_alex.training.optimise import History, learning_rate
from pipeline_alex.training.snapshots import save_snapshot
from pipeline_alex.training.trace import Trace

_GPU_CHECK_STEPS = 100  # reading the loss waits for the GPU, so it is seldom done


def tune(order: dict[str, Any], team: Team) -> None:
    """Train from `order["start"]`, a snapshot or a new model, until the last epoch."""
    with explained_memory_errors():
        run = Run(order, team)
        with run.answering_signals():
            while run.has_work():
                for batch in run.batches():
                    run.count(batch, run.learner.learn(batch, run.rate(batch.draw.step)))
                run.take_stock()
            run.finish()


class Run:
    def __init__(self, order: dict[str, Any], team: Team) -> None:
        self.order, self.team, self.start = order, team, order["start"]
        config = Config.model_validate(order["config"])
        self.settings = settings = config.train
        self.folder = Path(order["folder"])
        keep_freed_memory()
        torch.set_num_threads(max(1, (settings.threads or usable_cores()) // team.local_size))
        hardware = find_hardware(
            settings.device, settings.precision, workers=team.local_size, index=team.local_rank
        )
        state = self.start.get("training") or {}
        self.epoch: int = state.get("epoch", 0)  # whole epochs done
        self.step: int = state.get("step", 0)  # steps done of the next
        self.history: History = state.get("history", [])
        self.tally = state.get("tally", torch.zeros(3))  # loss, error, images
        self.clock = Stopwatch(state.get("seconds", order["seconds"]))
        self.strategy = make_strategy(settings, team)
        network = store.network_of(self.start, order["trusted"])
        data = Packed(Path(order["packed"]))
        self.learner = learner = Learner(
            network, config, data, order["features"], hardware, self.strategy, self.clock
        )
        self.best: dict[str, Tensor] = state.get("best") or self._copy_shown()
        if state:
            learner.optimizer.load_state_dict(
                learner.optimizer.state_dict() | {"state": state["optimizer"]}
            )
            if state["live"]:
                learner.live.load_state_dict(state["live"])
        learner.start()
        self._stopping, self._saved_at = False, time.monotonic()
        self._saved = (self.epoch, self.step) if state else None
        self._trace: Trace | None = None
        workers = f", {team.size} workers under {settings.strategy}" if team.size > 1 else ""
        self._say(f"on {hardware}{workers}")
        if state:
            self._say(f"carrying on after epoch {self.epoch}, step {self.step}")
        elif self.start["origin"] != "new" or not settings.epochs:
            self._record({"epoch": 0})
            self._snapshot()

    def has_work(self) -> bool:
        patience, scored = self.settings.patience, self._validated()
        if patience and scored and len(scored) - 1 - scored.index(self._best_row()) >= patience:
            self._say(f"stopping early: no better score in {patience} validations")
            return False
        return self.epoch < self.settings.epochs

    def rate(self, step: int) -> float:
        steps = self.learner.sampler.steps
        return learning_rate(self.settings, self.epoch, step, steps, self.history)

    def batches(self) -> Iterator[Batch]:
        """The rest of the epoch, or as much of it as comes before a snapshot is due."""
        sampler, settings = self.learner.sampler, self.settings
        self.learner.live.train()
        # Elastic workers' tallies are added up, so only one of them carries the earlier part.
        carries = self.team.leads or not self.strategy.has_centre
        self.tally = (self.tally * carries).to(self.learner.hardware.device)
        warm = self.epoch >= min(1, settings.epochs - 1)
        if settings.profile and warm and self.team.leads and not self._trace:
            self._trace = Trace(Path(self.order["logs"]) / "profile.json")
        title, done = f"epoch {self.epoch + 1}/{settings.epochs}", sampler.images_before(self.step)
        steps = self.strategy.claim(range(self.step, sampler.steps))
        with (
            Progress(title, sampler.images, done=done, shown=self.team.leads) as progress,
            closing(self.learner.batches(self.epoch, steps)) as batches,
        ):
            while True:
                with self.clock("waiting for data"):
                    batch = next(batches, None)
                if batch is None:
                    return
                yield batch
                if batch.draw.last:
                    self.step = batch.draw.step + 1
                    progress.advance(sampler.images_before(self.step) - progress.done)
                    if self.strategy.should_break(self._wants_snapshot()):
                        return

    def count(self, batch: Batch, loss_and_error: Tensor) -> None:
        draw, every = batch.draw, self.settings.log_every
        self.tally[:2] += loss_and_error * len(draw.indices)
        self.tally[2] += len(draw.indices)
        steps = draw.epoch * self.learner.sampler.steps + draw.step + 1
        if loss_and_error.is_cpu or steps % _GPU_CHECK_STEPS == 0:
            self._check_finite(self.tally[0].item())
        if draw.last and every and steps % every == 0:
            self._say("step {}: cost {:.4f}, error {:.4f}".format(steps, *loss_and_error.tolist()))
        if self._trace and draw.last:
            self._trace.step(last=draw.step + 1 == self.learner.sampler.steps)

    def take_stock(self) -> None:
        """After a stretch of steps: close the epoch if it is over, and snapshot if one is due."""
        settings, learner = self.settings, self.learner
        self.step, self.tally = self.strategy.meet(self.step, self.tally.cpu(), learner.shown)
        self._check_finite(float(get_total_norm([p.detach() for p in learner.shown.parameters()])))
        self._check_finite(float(self.tally[0]))
        if self.strategy.has_centre:
            learner.refresh_statistics()
        if self.step == learner.sampler.steps:
            loss, error = (self.tally[:2] / self.tally[2]).tolist()
            row = {"lr": self.rate(self.step - 1), "train_loss": loss, "train_error": error}
            self.epoch, self.step, self.tally = self.epoch + 1, 0, torch.zeros_like(self.tally)
            self._record({"epoch": self.epoch, **row})
        stopping = self.team.any(self._stopping)
        if self._wants_snapshot() or stopping or self.epoch % settings.snapshot_every == 0:
            self._snapshot()
        if stopping:
            self.team.any(True)  # nobody leaves before the snapshot is on disk
            self.strategy.finish()
            raise Interrupted(
                f"train: stopped after epoch {self.epoch}, step {self.step}, with a snapshot. "
                "The same command carries on."
            )

    def finish(self) -> None:
        """Write model.pt from the best epoch, calibrated on val."""
        if self._saved != (self.epoch, self.step):
            self._snapshot()
        self.learner.shown.load_state_dict(self.best)
        with self.clock("validating"):
            outputs = self.learner.val_outputs()
        self.strategy.finish()
        if not self.team.leads:
            return
        with self.clock("validating"):
            calibration = self.learner.task.calibrate(outputs)
        best, seconds = self._best_row(), self.clock.read()
        extra = {"calibration": calibration, "epoch": best["epoch"], "seconds": seconds}
        store.save(self.folder / "model.pt", self._model() | extra)
        self._write_history()
        self._say(f"kept epoch {best['epoch']}, with a val score of {best['val_score']:.4f}")
        self._say("time: " + ", ".join(f"{name} {s:.1f} s" for name, s in seconds.items()))

    @contextmanager
    def answering_signals(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            self._stopping = True

        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _record(self, row: dict[str, float]) -> None:
        validates = self.epoch % self.settings.validate_every == 0
        if validates or self.epoch == self.settings.epochs:
            with self.clock("validating"):
                outputs = self.learner.val_outputs()
                self._check_finite(float(outputs.abs().max()))
                scores = self.learner.task.validate(outputs)
            row |= {f"val_{name}": value for name, value in scores.items()}
        self.history.append(row | {"seconds": round(self.clock.read()["total"], 2)})
        if "val_score" in row and self._best_row() is self.history[-1]:
            self.best = self._copy_shown()
        figures = (f"{name} {value:.4g}" for name, value in row.items() if name != "epoch")
        self._say(f"epoch {self.epoch}: {', '.join(figures)}")
        self._write_history()

    def _validated(self) -> History:
        return [row for row in self.history if "val_score" in row]

    def _best_row(self) -> dict[str, float]:
        return max(self._validated(), key=lambda row: (row["val_score"], -row["val_loss"]))

    def _write_history(self) -> None:
        if not self.team.leads:
            return
        first = ["epoch", "lr", "train_loss", "train_error"]
        columns = list(dict.fromkeys([*first, *(name for row in self.history for name in row)]))
        rows = ([row.get(name, "") for name in columns] for row in self.history)
        write_csv(self.folder / "history.csv", columns, rows)
        record = [(row["val_error"], row["val_loss"]) for row in self._validated()]
        write_array(self.folder / "val_record.npy", np.array(record).reshape(-1, 2))

    def _wants_snapshot(self) -> bool:
        overdue = time.monotonic() - self._saved_at > 60 * self.settings.snapshot_minutes
        return self._stopping or (overdue and self.team.leads)

    def _snapshot(self) -> None:
        self._saved, learner = (self.epoch, self.step), self.learner
        if self.team.leads:
            is_best = (
                not self.step and self._validated() and self._best_row()["epoch"] == self.epoch
            )
            averaged = self.settings.is_averaged
            moments = learner.optimizer.state_dict()["state"]
            state = {
                "run": self.order["run"],
                "epoch": self.epoch,
                "step": self.step,
                "history": self.history,
                "tally": self.tally,
                "seconds": self.clock.read(),
                "optimizer": {
                    number: {
                        name: value.cpu() for name, value in moment.items() if value is not None
                    }
                    for number, moment in moments.items()
                },
                "live": store.weights_of(learner.live) if averaged else None,
                "best": None if is_best else self.best,
            }
            with self.clock("saving"):
                stored = self._model() | {"training": state}
                save_snapshot(self.folder, stored, self.settings.keep_snapshots)
        self._saved_at = time.monotonic()

    def _model(self) -> dict[str, Any]:
        prefix = "head." if self.learner.features else ""
        tuned = {prefix + name: w for name, w in store.weights_of(self.learner.shown).items()}
        return {
            "spec": self.start["spec"],
            "weights": self.start["weights"] | tuned,
            "choice": self.start["choice"],
            "provenance": self.order["provenance"],
        }

    def _copy_shown(self) -> dict[str, Tensor]:
        return {name: w.clone() for name, w in store.weights_of(self.learner.shown).items()}

    def _check_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise PipelineError(
                f"train: the loss is not finite by epoch {self.epoch + 1}, step {self.step + 1}, "
                "and nothing from that step was saved. Lower train.lr, or add train.warmup."
            )

    def _say(self, message: str) -> None:
        if self.team.leads:
            log.info(f"train: {message}")
