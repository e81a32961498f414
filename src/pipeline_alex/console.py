"""Messages and progress: on stderr, plain where there is no terminal, and copied to a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline_alex.errors import Interrupted, PipelineError, explained_imports, explained_os_errors

log = logging.getLogger("pipeline_alex")
_PLAIN_INTERVAL = 15


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        # A closed pipe must not keep a stopping run from taking its snapshot.
        with suppress(OSError):
            wipe = "\r\x1b[K" if sys.stderr.isatty() else ""
            print(wipe + prefix + record.getMessage(), file=sys.stderr, flush=True)


def show_messages() -> None:
    if not any(isinstance(handler, _Console) for handler in log.handlers):
        log.addHandler(_Console())
        log.setLevel(logging.INFO)
        log.propagate = False


@contextmanager
def front_door() -> Iterator[None]:
    """Show messages, and end on a user's error with one message and no traceback."""
    show_messages()
    try:
        with explained_os_errors(), explained_imports():
            yield
    except (Interrupted, KeyboardInterrupt) as stop:
        log.error(str(stop) or "Stopped. Run the same command to resume.")
        sys.exit(130)
    except PipelineError as error:
        log.error("error: %s", error)
        sys.exit(1)


@contextmanager
def copied_to(path: Path) -> Iterator[None]:
    """Append messages, and the error that ends the block, to a log file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # a full disk
    log.addHandler(handler)
    try:
        yield
    except Exception as error:
        handler.handle(logging.makeLogRecord({"msg": f"error: {error}"}))
        raise
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


class Progress:
    """A bar with images per second and time left, or a line now and then without a terminal."""

    def __init__(self, title: str, total: int, *, done: int = 0, shown: bool = True) -> None:
        self.title, self.total, self.done, self.shown = title, total, done, shown
        self._first = done
        self._started = self._reported = time.monotonic()
        self._bar = None
        if shown and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(desc=title, total=total, initial=done, unit=" images", leave=False)

    def advance(self, images: int) -> None:
        self.done += images
        if self._bar is not None:
            self._bar.update(images)
        elif self.shown and (now := time.monotonic()) - self._reported >= _PLAIN_INTERVAL:
            self._reported = now
            rate = max(self.done - self._first, 1) / (now - self._started)
            minutes, seconds = divmod(round((self.total - self.done) / rate), 60)
            log.info(
                f"{self.title}: {self.done:,} of {self.total:,}, "
                f"{rate:,.0f} images/s, {minutes}:{seconds:02} left"
            )

    def skip(self, images: int) -> None:
        """Count images that took no work, and leave them out of the rate."""
        self.done += images
        self._first += images
        if self._bar is not None:
            self._bar.n = self._bar.last_print_n = self.done

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
