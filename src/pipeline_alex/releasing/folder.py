"""Changing a release folder in one step, while servers read it.

The folder itself is never replaced, since it may be mounted in a container.
"""

import fcntl
import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline_alex.errors import PipelineError
from pipeline_alex.serving.release import MANIFEST, PICTURES, Release, is_release
from pipeline_alex.workspace import Project

_STAGING = ".staging"
# The names that end in a hash. No other file is ever deleted.
_HASHED = re.compile(r"(model|seen|catalogue)-[0-9a-f]{16}\.\w+|pipeline_alex-.+\.whl")
_PICTURE = re.compile(r".+-[0-9a-f]{16}\.jpg")


def check_place(project: Project, folder: Path) -> None:
    if project.is_among_images(folder):
        raise PipelineError(f"{folder} would lie among your images. Name another folder.")
    is_ours = is_release(folder) or (folder / _STAGING).is_dir()  # or was, until an interruption
    if os.path.lexists(folder) and not is_ours and not (folder.is_dir() and _is_empty(folder)):
        raise PipelineError(
            f"{folder} exists, and holds no release. Name a new or empty folder, or a release."
        )


@contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    """An empty folder to write in, while no other process releases to `folder`."""
    is_new, staging = not folder.exists(), folder / _STAGING
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        raise PipelineError(f"another release to {folder} is running. Wait for it.") from None
    try:
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if is_new and not is_release(folder):
            shutil.rmtree(folder, ignore_errors=True)
        os.close(handle)


def ignore_in_git(staging: Path, folder: Path) -> None:
    if not (folder / ".gitignore").exists():
        (staging / ".gitignore").write_text("*\n")


def put_in_place(staging: Path, folder: Path, release: Release) -> None:
    """New files go in beside the old ones, then the manifest switches, then the old ones go."""
    staged = sorted(path.name for path in staging.iterdir() if path.is_file())
    hashed = list(filter(_HASHED.fullmatch, staged))
    (folder / PICTURES).mkdir(exist_ok=True)
    for picture in list((staging / PICTURES).iterdir()):
        picture.replace(folder / PICTURES / picture.name)
    for name in [*hashed, MANIFEST, *(n for n in staged if n not in (*hashed, MANIFEST))]:
        # An equal manifest is left alone, or servers would load the release again.
        if not ((folder / name).is_file() and filecmp.cmp(staging / name, folder / name, False)):
            with (staging / name).open("rb") as file:
                os.fsync(file.fileno())
            (staging / name).replace(folder / name)
    _delete_others(folder, _HASHED, {*hashed, *release.files})
    _delete_others(folder / PICTURES, _PICTURE, set(release.entries(folder).picture))


def _delete_others(folder: Path, pattern: re.Pattern[str], kept: set[str]) -> None:
    for name in set(filter(pattern.fullmatch, os.listdir(folder))) - kept:
        with suppress(OSError):  # the release is whole without that
            (folder / name).unlink()


def _is_empty(folder: Path) -> bool:
    """But for what a file system or git leaves there."""
    return all(name[0] == "." or name == "lost+found" for name in os.listdir(folder))
