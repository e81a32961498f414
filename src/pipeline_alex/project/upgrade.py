"""`pipeline-alex upgrade`. It touches only the workflow's files, so no stage becomes due."""

import difflib
import shutil
from itertools import count
from pathlib import Path

from pipeline_alex.engine import lock
from pipeline_alex.files import write_text
from pipeline_alex.installed import workflow_files
from pipeline_alex.workspace import Project


def upgrade_project(root: Path) -> list[str]:
    """Write the installed version's workflow files. Returns the lines that tell what changed."""
    report = []
    with lock.running(Project.open(root).scratch):
        for name, text in workflow_files().items():
            report += _upgrade_file(root, name, text)
    return report


def includes_installed_rules(root: Path) -> bool:
    """False for a Snakefile that has its own copy of the rules, which Snakemake cannot run."""
    snakefile = root / "Snakefile"
    return not snakefile.is_file() or b"RULES" in snakefile.read_bytes()


def keep_copy(path: Path) -> Path:
    """Copy a file to `NAME.before-upgrade`, with a number added if that name is taken."""
    copy = path.with_name(f"{path.name}.before-upgrade")
    numbers = count(2)
    while copy.exists():
        copy = path.with_name(f"{path.name}.before-upgrade-{next(numbers)}")
    shutil.copy2(path, copy)
    return copy


def _upgrade_file(root: Path, name: str, new: str) -> list[str]:
    path = root / name
    if not path.exists():
        write_text(path, new)
        return [f"{name}: added."]
    old = path.read_text(encoding="utf-8-sig", errors="backslashreplace")
    if old == new:
        return []
    copy = keep_copy(path).relative_to(root)
    write_text(path, new)
    return [
        *difflib.unified_diff(old.splitlines(), new.splitlines(), str(copy), name, lineterm=""),
        f"{name}: replaced. If you had edited it, copy your edits back from {copy}.",
    ]
