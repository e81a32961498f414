"""Calling git and DVC."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError


def repair_dvc_lock(root: Path) -> None:
    """DVC empties its list of locks to rewrite it. Killed just then, it never starts again."""
    with suppress(OSError):
        if not (locks := root / ".dvc/tmp/rwlock").stat().st_size:
            locks.unlink()


def dvc(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    repair_dvc_lock(root)
    command = [sys.executable, "-m", "dvc", *arguments]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def git(root: Path, *arguments: str) -> str | None:
    """What git printed, or None if it failed or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=root, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace").strip()


def commit_of(root: Path, revision: str) -> str | None:
    return git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")


def settings_in_commit(root: Path, commit: str, file: Path) -> dict[str, Any]:
    """A YAML file as it was then, read as DVC reads it. Empty if there was none."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe").load(git(root, "show", f"{commit}:./{file}") or "") or {}
    except YAMLError as error:
        raise PipelineError(f"{file} is damaged in {commit:.12}. Name another revision.") from error


def copy_from_commit(root: Path, commit: str, file: Path, out: Path) -> None:
    """A file that DVC versions, from its cache or its remote. The working copy stays as it is."""
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    try:
        DVCFileSystem(str(root.resolve()), rev=commit).get_file(str(file), str(out))
    except (DvcException, FileNotFoundError) as error:
        raise PipelineError(
            f"DVC has no {file} for {commit:.12}, in its cache or its remote. "
            "Run `dvc push --all-commits` where that model was trained."
        ) from error


def stage_in_git(root: Path, files: Iterable[Path]) -> None:
    """`git add` the untracked ones, so that `git commit -a` and queued experiments take them."""
    for name in files if (root / ".git").exists() else ():
        if (root / name).exists() and not git(root, "ls-files", "--", str(name)):
            git(root, "add", "--", str(name))


def track_images(root: Path, images: Path) -> None:
    """Have DVC version the raw images as they are now, if they are inside the project."""
    folder = (images.parent if images.is_file() else images).resolve()
    if root.resolve() not in folder.parents or not (root / ".dvc").is_dir():
        return
    path = f"./{folder.relative_to(root.resolve())}"
    if git(root, "--literal-pathspecs", "ls-files", "--", path):
        return  # git versions them already
    # Without --no-relink, DVC may swap the user's files for links into its cache.
    done = dvc(root, "add", "--no-relink", "--", path)
    if done.returncode:
        log.warning(f"DVC has not versioned {path}. Run `dvc add` on it. {done.stderr.strip()}")
