"""Keeping a GPU busy: copies to and from it, and the host's work, overlap with its own."""

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

Item = TypeVar("Item")
Arrays = dict[str, NDArray[Any]]
_AHEAD = 2


def copy_stream(device: torch.device) -> Any:
    """For `Transfer`. Only CUDA has streams."""
    return torch.cuda.Stream(device) if device.type == "cuda" else None


class Transfer:
    """Arrays on their way to the device. On a GPU the copy overlaps with the step before."""

    def __init__(self, arrays: Arrays, device: torch.device, stream: Any = None) -> None:
        self._device, self._copied = device, None
        self._tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        if stream is not None:
            with torch.cuda.device(device), torch.cuda.stream(stream):
                self._tensors = {
                    name: tensor.pin_memory().to(device, non_blocking=True)
                    for name, tensor in self._tensors.items()
                }
                self._copied = stream.record_event()

    def arrived(self) -> dict[str, Tensor]:
        if self._copied is None:
            return {name: tensor.to(self._device) for name, tensor in self._tensors.items()}
        current = torch.cuda.current_stream(self._device)
        current.wait_event(self._copied)  # the GPU waits; the host does not
        for tensor in self._tensors.values():
            tensor.record_stream(current)
        return self._tensors


class Download:
    """A result on its way to the host, which goes on working until it asks for it."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._copied = tensor, None
        if tensor.is_cuda:
            self._tensor = tensor.to("cpu", non_blocking=True)  # torch pins the memory for this
            self._copied = torch.cuda.current_stream(tensor.device).record_event()

    def arrived(self) -> Tensor:
        if self._copied is not None:
            self._copied.synchronize()
        return self._tensor.cpu()


def one_behind(items: Iterable[Item]) -> Iterator[Item]:
    """Each item once the next has been made, so that the device always has work queued."""
    waiting: list[Item] = []
    for item in items:
        yield from waiting
        waiting = [item]
    yield from waiting


def prefetch(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Make `items` in a thread, a few in advance. Its error is raised here."""
    ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(_AHEAD)
    closed, end = threading.Event(), object()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item, None))
                if closed.is_set():
                    return
            ready.put((end, None))
        except BaseException as error:
            ready.put((end, error))

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (found := ready.get())[0] is not end:
            yield found[0]
        if found[1]:
            raise found[1]
    finally:
        closed.set()
        while not ready.empty():
            ready.get()
        thread.join()
