"""`pipeline-alex upgrade`. It touches only the workflow's files, so nothing becomes due."""

import difflib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from pipeline_alex.engine import lock
from pipeline_alex.engine.table import STAGES
from pipeline_alex.files import write_text
from pipeline_alex.project.templates import (
    SNAKEFILE,
    STAGE_SCRIPTS,
    earlier_texts,
    edited_scripts,
    text_of,
    workflow_files,
)
from pipeline_alex.versioning import git
from pipeline_alex.workspace import Project

_INSTALLED_RULES = {f"rule {name}:" for name in (*STAGES, "pack_part")}
_INCLUDED = "pipeline_alex.RULES"
_BLOCK_START = re.compile(r"^(?=[^\s)\]}])", re.MULTILINE)


def upgrade_project(root: Path) -> list[str]:
    """A line for each change."""
    with lock.running(Project.open(root).scratch):
        changes = [_upgrade_file(root, name, new) for name, new in workflow_files().items()]
        return [*filter(None, changes), *_retire_scripts(root)]


def lacking_stages(project: Project) -> list[str]:
    """Those that a Snakefile with its own copy of the rules does not have."""
    snakefile = project.root / SNAKEFILE
    text = text_of(snakefile) if snakefile.is_file() else _INCLUDED
    return [] if _INCLUDED in text else [s for s in STAGES if f"rule {s}:" not in text]


def _upgrade_file(root: Path, name: str, new: str) -> str | None:
    path, earlier = root / name, earlier_texts(name)
    if not path.exists():
        write_text(path, new)
        return f"{name}: added."
    if (mine := text_of(path)) in earlier:
        write_text(path, new)
        return f"{name}: updated."
    base = max([new, *earlier], key=lambda text: _likeness(text, mine))
    if base == new or _INCLUDED in mine:
        return None
    text, remark = (_merged_snakefile if name == SNAKEFILE else _merged_text)(mine, base, new)
    if text == mine:
        return None
    copy = keep_copy(path)
    write_text(path, text)
    return f"{name}: updated, {remark}. Your version is kept as {copy.name}."


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first.splitlines(), second.splitlines()).ratio()


def _merged_text(mine: str, base: str, new: str) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"mine": mine, "base": base, "new": new}.items():
            write_text(Path(folder, name), text)
        merged = git(Path(folder), "merge-file", "--stdout", "mine", "base", "new")
    if merged is None:
        return new, "WITHOUT your edits, which clash with the new lines: make them again"
    return merged + "\n", "with your edits"


def _merged_snakefile(mine: str, base: str, new: str) -> tuple[str, str]:
    """The user's own statements, in their order, under the new first lines."""
    released = set(_blocks(base))
    own = [block for block in _blocks(mine) if block not in released]
    dropped = [block for block in own if block.partition("\n")[0].strip() in _INSTALLED_RULES]
    own = [block for block in own if block not in dropped]
    if own_all := [block for block in own if block.startswith("rule all:")]:
        (usual_all,) = (block for block in _blocks(new) if block.startswith("rule all:"))
        new = new.replace(usual_all, "").rstrip() + "\n"
        rules = [place for place, block in enumerate(own) if block.startswith("rule ")]
        if not own[rules[0]].startswith("rule all:"):  # the first rule is the default target
            own[own.index(own_all[0])] += "\n    default_target: True"
    remark = "with your own rules and lines"
    if dropped:
        names = ", ".join(block.partition(":")[0] for block in dropped)
        remark += (
            f", but WITHOUT your edits to {names}, now installed with the package. For threads or "
            "memory, use set-threads or set-resources in profiles/default/config.yaml"
        )
    own = [block.replace(" CONDA", " engine.conda") for block in own]
    return "\n\n".join([new, *(block + "\n" for block in own)]) if own else new, remark


def _blocks(text: str) -> list[str]:
    """Each statement at the left margin, with all that is indented under it."""
    return [block.rstrip() for block in _BLOCK_START.split(text) if block.strip()]


def _retire_scripts(root: Path) -> Iterator[str]:
    """Those that the new Snakefile names are the user's own."""
    named, edited = text_of(root / SNAKEFILE), edited_scripts(root)
    retired = [s for s in STAGE_SCRIPTS if (root / s).is_file() and s not in named]
    for script in retired:
        if script in edited:
            yield (
                f"{script}: no longer run. Your version is kept as {keep_copy(root / script).name}"
                "; give what it adds a rule of its own."
            )
        (root / script).unlink()
    if set(retired) - set(edited):
        yield "workflow/scripts: the stages' scripts are removed, since the package has its own."
    for folder in ("workflow/scripts", "workflow") if retired else ():
        with suppress(OSError):
            (root / folder).rmdir()


def keep_copy(path: Path) -> Path:
    names = (f"{path.name}.before-upgrade{f'-{n}' if n > 1 else ''}" for n in count(1))
    copy = next(path.with_name(name) for name in names if not path.with_name(name).exists())
    shutil.copy2(path, copy)
    return copy
