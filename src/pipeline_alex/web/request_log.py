"""One line of JSON on stdout for each request."""

import atexit
import json
import os
import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

_STDOUT = 1
_MAX_WAITING_LINES = 10_000
_MAX_TEXT = 300  # characters of a field, which a client may have chosen
_EXIT_SECONDS = 2


class RequestLog:
    """A thread writes the lines, so that a reader who stalls loses lines and holds up no answer."""

    def __init__(self, token: str | None, on_lost_line: Callable[[], None]) -> None:
        self._token, self._on_lost_line = token, on_lost_line
        self._lines: queue.Queue[bytes | None] = queue.Queue(_MAX_WAITING_LINES)
        self._writer = threading.Thread(target=self._write, name="request log", daemon=True)
        self._writer.start()
        atexit.register(self._finish)

    def add(self, fields: Mapping[str, object]) -> None:
        shown = {name: self._shown(value) for name, value in fields.items()}
        try:
            self._lines.put_nowait(f"{json.dumps(shown)}\n".encode())
        except queue.Full:
            self._on_lost_line()

    def _shown(self, value: object) -> object:
        if not isinstance(value, str):
            return value
        # A mistyped link can put the token in the path.
        return (value.replace(self._token, "TOKEN") if self._token else value)[:_MAX_TEXT]

    def _write(self) -> None:
        while line := self._lines.get():
            try:
                while line:  # not by sys.stdout, whose lock a stalled write would hold at exit
                    line = line[os.write(_STDOUT, line) :]
            except OSError:
                self._on_lost_line()

    def _finish(self) -> None:
        with suppress(queue.Full):
            self._lines.put(None, timeout=_EXIT_SECONDS)
            self._writer.join(_EXIT_SECONDS)
