"""The one training loop. It can stop after any step, and carry on to the same weights."""

from pipeline_alex.errors import Interrupted
from pipeline_alex.models.device import explained_memory_errors
from pipeline_alex.training.distributed.group import ProcessGroup
from pipeline_alex.training.jobs import TrainingJob
from pipeline_alex.training.trainer import Trainer

_SMALLER_STEPS = "Lower train.batch_size (train.accumulate makes up for it) or pack.size."


def tune(job: TrainingJob, group: ProcessGroup) -> None:
    """Train from `job.start` until the last epoch, and write model.pt from the best."""
    settings = job.config.train
    with explained_memory_errors(_SMALLER_STEPS), Trainer(job, group) as trainer:
        state, learner, saver = trainer.state, trainer.learner, trainer.saver
        if not job.start.training and not (job.starts_untrained and settings.epochs):
            trainer.record_epoch({})
            saver.snapshot(state)
        while state.epoch < settings.epochs and not state.has_stalled(settings.patience):
            for batch in trainer.batches_until_snapshot():
                loss_and_error = learner.learn(batch, trainer.rate(batch.sample.step))
                state.add(loss_and_error, len(batch.sample.indices))
                trainer.watch(batch.sample, loss_and_error)
            trainer.synchronise()
            if state.step == learner.sampler.steps:
                trainer.record_epoch({"lr": trainer.rate(state.step - 1)} | state.close_epoch())
            stopping = group.any(trainer.asked_to_stop)
            if stopping or saver.is_overdue or state.epoch % settings.snapshot_every == 0:
                saver.snapshot(state)
            if stopping:
                trainer.leave_together()
                raise Interrupted(
                    f"train: stopped after epoch {state.epoch}, step {state.step}, with a "
                    "snapshot. The same command carries on."
                )
        saver.snapshot(state)
        trainer.keep_best()
