"""Replaying a step as a CUDA graph. Launched one by one, small kernels leave a GPU idle."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]
# A graph keeps its memory, and a step that needs more than this keeps the GPU busy anyway.
_MOST_OF_MEMORY = 0.25


class CudaGraphStep:
    """Stands in for `step`, which gives `module` its gradients from tensors of fixed shapes."""

    def __init__(self, step: Callable[[Tensors], Tensor], module: nn.Module, like: Tensors) -> None:
        self._step, self._module = step, module
        self._inputs = {name: tensor.clone() for name, tensor in like.items()}
        self._graph: torch.cuda.CUDAGraph | None = None
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), self._leaving_no_trace():
            suitable = self._warm_up()
        torch.cuda.current_stream().wait_stream(stream)
        if suitable:
            self._graph = torch.cuda.CUDAGraph()
            # The loader's thread goes on copying meanwhile.
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._result = step(self._inputs)
            self._gradients = [(p, p.grad) for p in module.parameters()]
            module.zero_grad()

    def __call__(self, tensors: Tensors) -> Tensor:
        if self._graph is None:
            return self._step(tensors)
        for name, tensor in tensors.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
        for parameter, gradient in self._gradients:
            parameter.grad = gradient
        return self._result

    def _warm_up(self) -> bool:
        """Whether the step is small enough, and never waits for a value from the GPU."""
        held = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        self._step(self._inputs)
        if (
            torch.cuda.max_memory_allocated() - held
            > _MOST_OF_MEMORY * torch.cuda.mem_get_info()[1]
        ):
            return False
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._step(self._inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return not any("called a synchronizing" in str(warning.message) for warning in caught)

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """A resumed run warms up at another step, and must still end with the same weights."""
        before = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
        yield
        self._module.zero_grad()
        for buffer, value in before:
            buffer.copy_(value)
