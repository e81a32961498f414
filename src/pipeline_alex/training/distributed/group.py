"""The workers of a run, and the small things that they tell each other over gloo."""

import os
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

Value = TypeVar("Value")
# A dead worker is noticed by its launcher, or by its heartbeat.
# A live one may wait this long for a slow one.
PATIENCE = timedelta(days=7)


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


@dataclass
class ProcessGroup:
    rank: int = 0
    size: int = 1
    store: Any = field(default_factory=dist.HashStore)
    local_rank: int = 0
    local_size: int = 1

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def join(self) -> None:
        store = dist.PrefixStore("group", self.store)
        dist.init_process_group("gloo", None, PATIENCE, self.size, self.rank, store)

    def share(self, value: Value) -> list[Value]:
        """Every worker's value, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def any(self, wish: bool) -> bool:
        if self.size == 1:
            return wish
        flag = torch.tensor(int(wish))
        dist.all_reduce(flag)
        return bool(flag)
