"""One run at a time in a project. The kernel frees these locks when their holder dies.

A run holds `run.lock`. Each of its stage processes shares `work.lock`, so a stage that has
outlived its engine still keeps the next run out until it has stopped.
"""

import fcntl
import os
import shlex
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from pipeline_alex.errors import PipelineError

_RUN_TIMEOUT, _ORPHAN_TIMEOUT = 1.0, 20.0  # seconds


@contextmanager
def running(scratch: Path) -> Iterator[None]:
    """Hold the project, or refuse and say who does."""
    scratch.mkdir(parents=True, exist_ok=True)
    with (scratch / "run.lock").open("a+") as run, (scratch / "work.lock").open("a+") as work:
        if not _acquire(run, _RUN_TIMEOUT):
            raise _refusal(run, "another run holds this project")
        if not _acquire(work, _ORPHAN_TIMEOUT):
            raise _refusal(run, "a stage of an earlier run is still at work here. That run was")
        fcntl.flock(work, fcntl.LOCK_UN)
        command = shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]])
        run.truncate(0)
        run.write(
            f"process {os.getpid()} on {socket.gethostname()}, since {time.ctime()}: {command}"
        )
        run.flush()
        yield


@contextmanager
def working(scratch: Path, *, for_engine: bool = False) -> Iterator[None]:
    """Keep other runs out. An engine's job also stops itself, as on SIGTERM, if the engine dies."""
    with ExitStack() as stack:
        scratch.mkdir(parents=True, exist_ok=True)
        _flock(stack.enter_context((scratch / "work.lock").open("a+")), fcntl.LOCK_SH)
        run = scratch / "run.lock"
        # From another machine, a lock on a shared disk may not be visible.
        if for_engine and f" on {socket.gethostname()}," in run.read_text():
            threading.Thread(target=_stop_after_engine, args=(run,), daemon=True).start()
        yield


def _stop_after_engine(run: Path) -> None:
    with run.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    os.kill(os.getpid(), signal.SIGTERM)


def _acquire(file: IO[str], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while True:
        try:
            _flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        else:
            return True


def _flock(file: IO[str], how: int) -> None:
    try:
        fcntl.flock(file, how)
    except BlockingIOError:
        raise
    except OSError as error:
        raise PipelineError(
            f"{file.name} cannot be locked ({error.strerror}): its file system has no flock, so "
            "two runs could overwrite each other. Mount it with locks (on Lustre, -o flock), or "
            "move the project to another disk. The images can stay where they are."
        ) from error


def _refusal(run: IO[str], problem: str) -> PipelineError:
    run.seek(0)
    return PipelineError(f"{problem}: {run.read()}. Wait for it to end, or stop it.")
