"""One worker."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from torch import Tensor, nn

from pipeline_alex.training.distributed.group import ProcessGroup
from pipeline_alex.training.stopwatch import Stopwatch


class Single:
    # Whether what is validated and saved is another model than the one that takes the steps.
    has_centre = False

    def __init__(self, group: ProcessGroup) -> None:
        self.group = group

    def start(self, module: nn.Module, clock: Stopwatch) -> nn.Module:
        """Returns what is called for a forward pass."""
        self.module, self.clock = module, clock
        return module

    def claim(self, steps: range) -> Iterable[int]:
        """The steps that this worker takes."""
        return steps

    def mine(self, count: int) -> slice:
        """This worker's rows of a batch."""
        return slice(None)

    def accumulating(self, *, last: bool) -> AbstractContextManager[object]:
        return nullcontext()

    def joined(self, outputs: Tensor, count: int) -> Tensor:
        """The outputs of the whole batch."""
        return outputs

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def after_step(self) -> None:
        """Called after each step of the optimiser."""

    def should_break(self, wish: bool) -> bool:
        """Whether to leave the steps now, given this worker's wish to."""
        return wish

    def meet(self, reached: int, tally: Tensor, evaluated: nn.Module) -> tuple[int, Tensor]:
        """After the steps: update `evaluated`, and agree on the position and the tally."""
        return reached, tally

    def finish(self) -> None:
        """Called once, if the run ends in good order."""
