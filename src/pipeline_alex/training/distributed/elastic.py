"""Elastic averaging (Zhang, Choromanska and LeCun 2015), with no waiting between exchanges.

The first worker's process also serves the centre, with a thread for each other worker. Workers
take their steps from one queue, so a slow one does fewer and holds nobody up.
"""

import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pipeline_alex.training.distributed.group import PATIENCE, ProcessGroup
from pipeline_alex.training.distributed.single import Single
from pipeline_alex.training.stopwatch import Stopwatch

_CLOSED = 1 << 40  # added to the queue's counter, it ends every worker's claims


class Centre:
    def __init__(self, weights: Tensor, alpha: float) -> None:
        self.weights, self.alpha, self._lock = weights, alpha, threading.Lock()

    def exchange(self, worker: Tensor) -> Tensor:
        """The centre gains d = alpha (x - c), which the worker is to lose."""
        with self._lock:
            difference = self.alpha * (worker - self.weights)
            self.weights += difference
        return difference


class Elastic(Single):
    has_centre = True

    def __init__(self, group: ProcessGroup, tau: int, beta: float) -> None:
        super().__init__(group)
        self.tau, self.alpha = tau, beta / group.size
        self.steps_taken, self._round = 0, 0

    def start(self, module: nn.Module, clock: Stopwatch) -> nn.Module:
        super().start(module, clock)
        self.centre = Centre(_flat(module), self.alpha)
        self._lines: dict[int, Any] = {
            rank: dist.new_group([0, rank], PATIENCE) for rank in range(1, self.group.size)
        }
        self._servers = [
            threading.Thread(target=self._serve, args=(rank,), daemon=True)
            for rank in (self._lines if self.group.is_leader else ())
        ]
        for server in self._servers:
            server.start()
        return module

    def _serve(self, rank: int) -> None:
        # The last number says whether weights came, or a goodbye.
        message, line = torch.empty(len(self.centre.weights) + 1), self._lines[rank]
        try:
            while dist.recv(message, rank, line) and message[-1]:
                dist.send(self.centre.exchange(message[:-1]), rank, line)
        except RuntimeError:  # the worker died, which its launcher reports
            return

    def _send(self, weights: Tensor, *, more: bool) -> None:
        dist.send(
            torch.cat([weights, torch.tensor([float(more)])]), 0, self._lines[self.group.rank]
        )

    def claim(self, steps: range) -> Iterator[int]:
        self._round += 1
        self._queue, self._reached = f"steps/{self._round}", steps.start
        return self._claims(steps)

    def _claims(self, steps: range) -> Iterator[int]:
        while (ticket := self.group.store.add(self._queue, 1) - 1) < len(steps):
            self._reached = steps[ticket] + 1
            yield steps[ticket]

    def after_step(self) -> None:
        self.steps_taken += 1
        if self.steps_taken % self.tau:
            return
        with self.clock("synchronising"):
            weights = _flat(self.module)
            if self.group.is_leader:
                difference = self.centre.exchange(weights)
            else:
                self._send(weights, more=True)
                dist.recv(difference := torch.empty_like(weights), 0, self._lines[self.group.rank])
            _assign(self.module, weights - difference)

    def should_break(self, wish: bool) -> bool:
        """Steps that were claimed are always taken, so the queue is closed instead."""
        if wish:
            self.group.store.add(self._queue, _CLOSED)
        return False

    def meet(self, reached: int, tally: Tensor, evaluated: nn.Module) -> tuple[int, Tensor]:
        with self.clock("synchronising"):
            reports = self.group.share((self._reached, tally))
            if self.group.size > 1:
                dist.broadcast(self.centre.weights, 0)
        _assign(evaluated, self.centre.weights)
        return max(r for r, _ in reports), torch.stack([t for _, t in reports]).sum(dim=0)

    def finish(self) -> None:
        if not self.group.is_leader:
            self._send(self.centre.weights, more=False)
        for server in self._servers:
            server.join()


def _tuned(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _flat(module: nn.Module) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in _tuned(module)]).cpu()


@torch.no_grad()
def _assign(module: nn.Module, weights: Tensor) -> None:
    parameters = _tuned(module)
    for parameter, part in zip(
        parameters, weights.split([p.numel() for p in parameters]), strict=True
    ):
        parameter.copy_(part.view(parameter.shape))
