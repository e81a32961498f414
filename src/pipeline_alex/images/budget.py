"""A limit on how much is decoded at once, so that memory does not grow with the number of cores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import BaseContext

MAX_PIXELS = 300_000_000
MAX_FILE_BYTES = 2_000_000_000
_FILE_BYTES_AT_ONCE = 500_000_000
_SHARES = 64  # what needs less than one share never waits


class Budget:
    """A weighted semaphore for threads, and for the processes of `context` if there is one."""

    def __init__(self, total: int, context: BaseContext | None = None) -> None:
        maker = context or threading
        self._total, self._turn, self._free = total, maker.Lock(), maker.Semaphore(_SHARES)

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        """Wait until `amount` is free. More than the total has the budget to itself."""
        wanted, held = min(_SHARES, amount * _SHARES // self._total), 0
        try:
            if wanted:
                with self._turn:  # two callers that each held half would deadlock
                    while held < wanted:
                        self._free.acquire()
                        held += 1
            yield
        finally:
            for _ in range(held):
                self._free.release()


class InFlight:
    """The two budgets. To avoid deadlock, always take `file_bytes` before `pixels`."""

    def __init__(self, context: BaseContext | None = None) -> None:
        self.file_bytes = Budget(_FILE_BYTES_AT_ONCE, context)
        self.pixels = Budget(MAX_PIXELS, context)

    def join(self, shared: "InFlight") -> None:
        self.file_bytes, self.pixels = shared.file_bytes, shared.pixels


in_flight = InFlight()
