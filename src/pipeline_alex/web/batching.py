"""Gathering the requests that arrive together into one forward pass."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")


@dataclass(frozen=True)
class _Waiting(Generic[Input, Output]):
    function: Callable[[list[Input]], Output]
    most: int
    value: Input
    result: "asyncio.Future[tuple[Output, int]]"


class Batcher(Generic[Input, Output]):
    """Nothing waits for company: a batch is whatever came during the one before it."""

    def __init__(self) -> None:
        self._waiting: list[_Waiting[Input, Output]] = []
        self._thread = ThreadPoolExecutor(1, "batches")
        self._working: asyncio.Task[None] | None = None

    async def through(
        self, function: Callable[[list[Input]], Output], value: Input, most: int
    ) -> tuple[Output, int]:
        """What `function` gave for a batch of up to `most` values, and this one's place in it."""
        waiting = _Waiting(function, most, value, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if self._working is None or self._working.done():
            self._working = asyncio.create_task(self._work())
        return await waiting.result

    async def _work(self) -> None:
        while self._waiting:
            first = self._waiting[0]
            batch = [one for one in self._waiting if one.function == first.function][: first.most]
            taken = set(map(id, batch))
            self._waiting = [one for one in self._waiting if id(one) not in taken]
            running = self._thread.submit(first.function, [one.value for one in batch])
            await asyncio.wait([outcome := asyncio.wrap_future(running)])
            for place, one in enumerate(batch):
                if one.result.cancelled():
                    continue
                if error := outcome.exception():
                    one.result.set_exception(error)
                else:
                    one.result.set_result((outcome.result(), place))
