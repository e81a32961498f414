"""Calling git and DVC."""

import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pipeline_alex.console import log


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
