"""One worker's part in a run: the steps that the loop is written in."""

import signal
from collections.abc import Iterator
from contextlib import closing

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from pipeline_alex.console import Progress, log
from pipeline_alex.machine import keep_freed_memory, usable_cores
from pipeline_alex.models.device import find_hardware
from pipeline_alex.models.weights import Weights, load_weights, weights_of
from pipeline_alex.training.distributed import make_strategy
from pipeline_alex.training.distributed.group import ProcessGroup
from pipeline_alex.training.events import EventLog
from pipeline_alex.training.jobs import TrainingJob
from pipeline_alex.training.learner import DeviceBatch, Learner
from pipeline_alex.training.optimise import learning_rate
from pipeline_alex.training.sampler import Minibatch
from pipeline_alex.training.saving import Saver
from pipeline_alex.training.state import Row, TrainState
from pipeline_alex.training.stopwatch import Stopwatch
from pipeline_alex.training.trace import Trace

_GPU_CHECK_STEPS = 100  # reading the loss waits for the GPU, so it is seldom done
_CPU_CHART_STEPS = 10
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Trainer:
    """As a context, it turns Ctrl-C and SIGTERM into `asked_to_stop`."""

    def __init__(self, job: TrainingJob, group: ProcessGroup) -> None:
        self.job, self.group, self.settings = job, group, job.config.train
        settings, resumed = self.settings, job.start.training
        keep_freed_memory()
        torch.set_num_threads(max(1, (settings.threads or usable_cores()) // group.local_size))
        hardware = find_hardware(
            settings.device, settings.precision, workers=group.local_size, index=group.local_rank
        )
        self.clock = Stopwatch(resumed.seconds if resumed else job.seconds)
        self.strategy = make_strategy(settings, group)
        network = job.start.network(settings.model_names)
        self.learner = Learner(network, job, hardware, self.strategy, self.clock)
        self.saver = Saver(job, network, self.learner)
        workers = f", {group.size} workers under {settings.strategy}" if group.size > 1 else ""
        self._say(f"on {hardware}{workers}")
        self.state = TrainState(self._copy_of_evaluated())
        if resumed:
            best = resumed.best or self.state.best
            self.state = TrainState(
                best, resumed.epoch, resumed.step, resumed.history, resumed.tally
            )
            self._say(f"carrying on after epoch {resumed.epoch}, step {resumed.step}")
        self.learner.start()
        self.asked_to_stop = False
        self._trace: Trace | None = None
        self._events: EventLog | None = None
        if group.is_leader:
            done = self.state.epoch * self.learner.sampler.steps + self.state.step
            history = self.state.history
            self._events = EventLog(job.events, job.config, job.start.choice, history, done)

    def __enter__(self) -> "Trainer":
        def stop(*_: object) -> None:
            self.asked_to_stop = True

        self._handlers = {number: signal.signal(number, stop) for number in _STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._events:
            self._events.close()

    def rate(self, step: int) -> float:
        steps = self.learner.sampler.steps
        return learning_rate(self.settings, self.state.epoch, step, steps, self.state.history)

    def batches_until_snapshot(self) -> Iterator[DeviceBatch]:
        """The rest of the epoch, or as much of it as comes before a snapshot is due."""
        state, sampler, settings = self.state, self.learner.sampler, self.settings
        self.learner.live.train()
        # Elastic workers' tallies are added up, so only one of them carries the earlier part.
        carries = self.group.is_leader or not self.strategy.has_centre
        state.tally = (state.tally * carries).to(self.learner.hardware.device)
        warm = state.epoch >= min(1, settings.epochs - 1)
        if settings.profile and warm and self.group.is_leader and not self._trace:
            self._trace = Trace(self.job.logs / "profile.json")
        title, done = (
            f"epoch {state.epoch + 1}/{settings.epochs}",
            sampler.images_before(state.step),
        )
        steps = self.strategy.claim(range(state.step, sampler.steps))
        with (
            Progress(title, sampler.images, done=done, shown=self.group.is_leader) as progress,
            closing(self.learner.batches(state.epoch, steps)) as batches,
        ):
            while True:
                with self.clock("waiting for data"):
                    batch = next(batches, None)
                if batch is None:
                    return
                yield batch
                if batch.sample.last:
                    state.step = batch.sample.step + 1
                    progress.advance(sampler.images_before(state.step) - progress.done)
                    if self.strategy.should_break(self.asked_to_stop or self.saver.is_overdue):
                        return

    def watch(self, sample: Minibatch, loss_and_error: Tensor) -> None:
        """Check, log and trace a batch."""
        steps_per_epoch, every = self.learner.sampler.steps, self.settings.log_every
        steps = sample.epoch * steps_per_epoch + sample.step + 1
        if loss_and_error.is_cpu or steps % _GPU_CHECK_STEPS == 0:
            self.state.check_finite(self.state.tally[0])
        if sample.last and every and steps % every == 0:
            self._say("step {}: cost {:.4f}, error {:.4f}".format(steps, *loss_and_error.tolist()))
        charted = _CPU_CHART_STEPS if loss_and_error.is_cpu else _GPU_CHECK_STEPS
        if self._events and sample.last and steps % charted == 0:
            self._events.add_step(steps, *loss_and_error.tolist())
        if self._trace and sample.last:
            self._trace.step(last=sample.step + 1 == steps_per_epoch)

    def synchronise(self) -> None:
        """Agree on the position, and bring `evaluated` up to date."""
        state, evaluated = self.state, self.learner.evaluated
        state.step, state.tally = self.strategy.meet(state.step, state.tally.cpu(), evaluated)
        state.check_finite(get_total_norm([weight.detach() for weight in evaluated.parameters()]))
        state.check_finite(state.tally[0])
        if self.strategy.has_centre:
            self.learner.refresh_statistics()

    def record_epoch(self, row: Row) -> None:
        """Add the epoch just done to the history, with its validation if one is due."""
        state, settings = self.state, self.settings
        if state.epoch % settings.validate_every == 0 or state.epoch == settings.epochs:
            with self.clock("validating"):
                outputs = self.learner.val_outputs()
                state.check_finite(outputs.abs().max())
                scores = self.learner.objective.validate(outputs)
            row = row | {f"val_{name}": value for name, value in scores.items()}
        seconds = round(self.clock.read()["total"], 2)
        state.history.append({"epoch": state.epoch, **row, "seconds": seconds})
        if self._events:
            self._events.add_epoch(state.history[-1])
        if state.is_at_best:
            state.best = self._copy_of_evaluated()
        self._say(f"epoch {state.epoch}: " + ", ".join(f"{k} {v:.4g}" for k, v in row.items()))
        self.saver.history(state)

    def leave_together(self) -> None:
        self.group.any(True)  # nobody leaves before the snapshot is on disk
        self.strategy.finish()

    def keep_best(self) -> None:
        """Write model.pt from the best epoch."""
        state, patience = self.state, self.settings.patience
        if state.has_stalled(patience):
            self._say(f"stopping early: no better score in {patience} validations")
        load_weights(self.learner.evaluated, state.best)
        with self.clock("validating"):
            outputs = self.learner.val_outputs()
        self.strategy.finish()
        if not self.group.is_leader:
            return
        self.saver.model(state, outputs)
        self.saver.history(state)
        best, seconds = state.best_row, self.clock.read()
        self._say(f"kept epoch {best['epoch']}, with a val score of {best['val_score']:.4f}")
        self._say("time: " + ", ".join(f"{name} {s:.1f} s" for name, s in seconds.items()))

    def _copy_of_evaluated(self) -> Weights:
        return {name: weight.clone() for name, weight in weights_of(self.learner.evaluated).items()}

    def _say(self, message: str) -> None:
        if self.group.is_leader:
            log.info(f"train: {message}")
