"""Noticing that another machine is gone.

A cut link closes no connection, and a timeout on each wait could not tell it from a leader that
packs for hours. So a thread in each process keeps in touch with torchrun's store, which lives on
the leader's machine, whatever the process itself is doing.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

import torch.distributed as dist

from pipeline_alex.training.distributed.group import ProcessGroup

SILENCE_SECONDS = 60
# Silence is counted in beats and not by the clock, so that a pause of this process blames no other.
_BEATS = 30
_BEATS_TO_START = 5 * _BEATS  # importing torch from a shared disk can take minutes
_LEFT = -1  # in place of a count of beats


def left_key(rank: int) -> str:
    """A worker sets it in the store as it ends in good order."""
    return f"left/{rank}"


class Heartbeat:
    """Calls `lost` from a thread, with the rank of a worker that has fallen silent."""

    def __init__(
        self, group: ProcessGroup, lost: Callable[[int], None], seconds: float = SILENCE_SECONDS
    ) -> None:
        self._rank, self._lost, self._interval = group.rank, lost, seconds / _BEATS
        self._store = group.store.clone()  # the group's own connection is held by each long wait
        watched = range(1, group.size) if group.is_leader else [0]
        self._beats = dict.fromkeys(watched, 0)  # heard from each so far
        self._stopped = threading.Event()
        # Two threads, since a call to a store that is out of reach does not return.
        self._threads = [threading.Thread(target=f, daemon=True) for f in (self._beat, self._watch)]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join(self._interval)

    def _beat(self) -> None:
        with suppress(dist.DistError):  # the store has gone, so silence follows
            while not self._stopped.is_set():
                if self._rank:
                    self._beats[0] = self._store.add(f"beats/{self._rank}", 1)
                else:
                    self._beats = {rank: self._beats_of(rank) for rank in self._beats}
                self._stopped.wait(self._interval)

    def _beats_of(self, rank: int) -> int:
        return _LEFT if self._store.check([left_key(rank)]) else self._store.add(f"beats/{rank}", 0)

    def _watch(self) -> None:
        before, missed = dict(self._beats), dict.fromkeys(self._beats, 0)
        while not self._stopped.wait(self._interval):
            now = dict(self._beats)
            for rank, beats in now.items():
                is_silent = beats == before[rank] and beats != _LEFT
                missed[rank] = missed[rank] + 1 if is_silent else 0
                if missed[rank] >= (_BEATS if beats else _BEATS_TO_START):
                    self._lost(rank)
                    return
            before = now
