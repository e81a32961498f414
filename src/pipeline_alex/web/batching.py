"""Gathering the requests that arrive together into one forward pass."""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")


@dataclass(frozen=True, eq=False)
class _Waiting:
    function: Callable[[list[Any]], Iterable[Any]]
    most: int
    value: object
    result: "asyncio.Future[Any]"
    since: float


class Batcher:
    """Nothing waits for company: a batch is whatever came during the one before it."""

    def __init__(self, on_wait: Callable[[float], None] = lambda seconds: None) -> None:
        self._on_wait = on_wait
        self._waiting: list[_Waiting] = []
        self._thread = ThreadPoolExecutor(1, "batches")
        self._working: asyncio.Task[None] | None = None

    def queue_length(self) -> int:
        return len(self._waiting)

    async def through(
        self, function: Callable[[list[Input]], Iterable[Output]], value: Input, most: int
    ) -> Output:
        """What `function` gives for this value, in a batch of up to `most`."""
        result = asyncio.get_running_loop().create_future()
        waiting = _Waiting(function, most, value, result, time.perf_counter())
        self._waiting.append(waiting)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await waiting.result

    async def _work(self) -> None:
        while self._waiting:
            first = self._waiting[0]
            batch = [one for one in self._waiting if one.function == first.function][: first.most]
            self._waiting = [one for one in self._waiting if one not in batch]
            for one in batch:
                self._on_wait(time.perf_counter() - one.since)
            running = self._thread.submit(first.function, [one.value for one in batch])
            try:
                for one, output in zip(batch, await asyncio.wrap_future(running), strict=True):
                    if not one.result.done():  # as it is once its request is cancelled
                        one.result.set_result(output)
            except Exception as error:
                for one in batch:
                    if not one.result.done():
                        one.result.set_exception(error)
