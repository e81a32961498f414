"""Synchronous data parallel: workers share each batch, and take the step that one would."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

from pipeline_alex.training.distributed.group import PATIENCE
from pipeline_alex.training.distributed.single import Single
from pipeline_alex.training.stopwatch import Stopwatch


class DataParallel(Single):
    def start(self, module: nn.Module, clock: Stopwatch) -> nn.Module:
        super().start(module, clock)
        on_gpu = next(module.parameters()).is_cuda
        self._group: Any = dist.new_group(timeout=PATIENCE, backend="nccl" if on_gpu else "gloo")
        self._wrapped = DistributedDataParallel(
            module, process_group=self._group, gradient_as_bucket_view=True
        )
        self._wrapped.register_comm_hook(self._group, self._reduce)
        return self._wrapped

    def _reduce(self, group: Any, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
        if bucket.is_last():  # from here, the backward pass only waits
            self.clock.switch("synchronising")
        return allreduce_hook(group, bucket)

    def _rows(self, count: int, rank: int) -> slice:
        return slice(count * rank // self.group.size, count * (rank + 1) // self.group.size)

    def mine(self, count: int) -> slice:
        return self._rows(count, self.group.rank)

    def accumulating(self, *, last: bool) -> AbstractContextManager[object]:
        return nullcontext() if last else self._wrapped.no_sync()

    def joined(self, outputs: Tensor, count: int) -> Tensor:
        """Every worker computes the whole batch's loss, and differentiates it by its own rows."""
        rows = self.mine(count)
        whole = outputs.new_zeros(count, outputs.shape[1])
        whole[rows] = outputs.detach()
        with self.clock("synchronising"):
            dist.all_reduce(whole, group=self._group)
        return torch.cat([whole[: rows.start], outputs, whole[rows.stop :]])

    def backward(self, loss: Tensor) -> None:
        with self.clock("computing"):
            (loss * self.group.size).backward()  # the parts must be summed, and DDP averages them

    def should_break(self, wish: bool) -> bool:
        with self.clock("synchronising"):
            return self.group.any(wish)

    def meet(self, reached: int, tally: Tensor, evaluated: nn.Module) -> tuple[int, Tensor]:
        with self.clock("synchronising"):
            for buffer in evaluated.buffers():  # batch-norm statistics differ between workers
                dist.broadcast(buffer, 0, self._group)
        return reached, tally
