"""The one kind of failure that users are meant to see."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path


class PipelineError(Exception):
    """A problem that the user can fix. The message names the file or key, cause and remedy."""


class Interrupted(PipelineError):
    """The run was asked to stop, and has saved what it had."""


@contextmanager
def explained_imports() -> Iterator[None]:
    """A release's environment lacks the libraries for training."""
    try:
        yield
    except ModuleNotFoundError as error:
        if "+serving" not in metadata.version("pipeline-alex"):
            raise
        raise PipelineError(
            f"this needs {error.name}, and this environment has only what a release runs on. "
            "Name a release folder with --model, or install all of pipeline-alex elsewhere."
        ) from error


@contextmanager
def explained_os_errors() -> Iterator[None]:
    """Turn the failures of a disk, or of memory, into a `PipelineError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except MemoryError as error:
        raise PipelineError(
            "the machine ran out of memory. Nothing that was saved before is lost: lower "
            "pack.size or pack.batch_size, or give the job more memory."
        ) from error
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise PipelineError(
                f"{place}the disk is full. Nothing that was saved before is lost: "
                "free some space and run the same command again."
            ) from error
        if error.errno is None:
            raise
        if link := _dead_link(error.filename):
            raise PipelineError(
                f"{link} is a link to {os.readlink(link)}, which is not there. "
                "Mount its disk, or repair the link, then run again."
            ) from error
        raise PipelineError(
            f"{place}{error.strerror}. Check the path and its permissions, then run again."
        ) from error


def _dead_link(name: object) -> Path | None:
    places = (Path(name), *Path(name).parents) if isinstance(name, str | Path) else ()
    return next((p for p in places if os.path.islink(p) and not os.path.exists(p)), None)
