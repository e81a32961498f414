"""`train.profile`."""

from pathlib import Path

import torch

from pipeline_alex.console import log

_PROFILED_STEPS = 5


class Trace:
    """A torch.profiler record of the next few steps."""

    def __init__(self, path: Path) -> None:
        self.path, self._left = path, _PROFILED_STEPS
        self._profiler = torch.profiler.profile(acc_events=True)
        self._profiler.start()

    def step(self, *, last: bool) -> None:
        self._left -= 1
        if self._left == 0 or (last and self._left > 0):
            self._left = 0
            self._profiler.stop()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._profiler.export_chrome_trace(str(self.path))
            key = "self_device_time_total" if torch.cuda.is_available() else "self_cpu_time_total"
            log.info(self._profiler.key_averages().table(sort_by=key, row_limit=10))
            log.info(f"train: the trace is in {self.path}")
