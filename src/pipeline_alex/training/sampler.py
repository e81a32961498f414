"""Which images each step sees. A function of the seed and the position, so resuming is exact."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.tasks.parts import Objective

_ORDER, _BATCH = 0, 1  # separate streams of randomness


@dataclass(frozen=True)
class Minibatch:
    epoch: int
    step: int
    indices: Integers  # the whole batch, before workers share it out
    random: np.random.Generator
    share: float  # of the step's images
    last: bool  # of the step's batches


class Sampler:
    """Epochs are cut from one stream of passes, so `epoch_size` skips no image."""

    def __init__(self, objective: Objective, settings: TrainSettings, seed: int) -> None:
        self.objective, self.settings, self.seed = objective, settings, seed
        self._pass = lru_cache(maxsize=2)(self._make_pass)
        self._pass_size = len(self._pass(0))
        self.images = settings.epoch_size or self._pass_size
        self.images += -self.images % objective.images_per_example
        # A short last batch joins the one before: alone, it would make a noisy step.
        self.batches = max(1, int(self.images / settings.batch_size + 0.5))
        if self.images - (self.batches - 1) * settings.batch_size < 2:
            self.batches = max(1, self.batches - 1)
        self.steps = -(-self.batches // settings.accumulate)

    def _make_pass(self, number: int) -> Integers:
        random = np.random.default_rng([self.seed, _ORDER, number])
        return self.objective.order(random if self.settings.shuffle else None)

    def _cut(self, start: int, count: int) -> Integers:
        first, offset = divmod(start, self._pass_size)
        parts = [self._pass(first)[offset : offset + count]]
        for number, done in enumerate(range(len(parts[0]), count, self._pass_size), first + 1):
            parts.append(self._pass(number)[: count - done])
        return np.concatenate(parts)

    def _start(self, batch: int) -> int:
        return self.images if batch >= self.batches else batch * self.settings.batch_size

    def images_before(self, step: int) -> int:
        return self._start(step * self.settings.accumulate)

    def samples(self, epoch: int, step: int) -> Iterator[Minibatch]:
        accumulate = self.settings.accumulate
        batches = range(self.batches)[step * accumulate : (step + 1) * accumulate]
        total = self.images_before(step + 1) - self.images_before(step)
        for batch in batches:
            start, stop = self._start(batch), self._start(batch + 1)
            indices = self._cut(epoch * self.images + start, stop - start)
            random = np.random.default_rng([self.seed, _BATCH, epoch, batch])
            yield Minibatch(
                epoch, step, indices, random, len(indices) / total, batch == batches[-1]
            )
