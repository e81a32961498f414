"""Where a run's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Every moment is charged to exactly one activity, the innermost."""

    def __init__(self, seconds: dict[str, float]) -> None:
        self._seconds = defaultdict(float, {k: v for k, v in seconds.items() if k != "total"})
        self._seconds.update({k: self._seconds[k] for k in ("waiting for data", "synchronising")})
        self._activity, self._since = "computing", time.perf_counter()

    def switch(self, activity: str) -> str:
        now, before = time.perf_counter(), self._activity
        self._seconds[before] += now - self._since
        self._activity, self._since = activity, now
        return before

    @contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        before = self.switch(activity)
        try:
            yield
        finally:
            self.switch(before)

    def read(self) -> dict[str, float]:
        self.switch(self._activity)
        return {"total": sum(self._seconds.values()), **self._seconds}
