"""A run's snapshots: naming, keeping, finding the newest whole one, and archiving."""

import re
import shutil
import time
from pathlib import Path
from typing import Any

from pipeline_alex.console import log
from pipeline_alex.files import read_json, write_json
from pipeline_alex.models import store

_NAME = re.compile(r"epoch(\d+)-step(\d+)-\w+\.pt")
RUN_FILE = "run.json"
# Runs longer than this are never deleted from the archive; of the others, a few are kept.
_LONG_RUN_SECONDS, _SHORT_RUNS_KEPT = 600, 3


def positions(folder: Path) -> list[tuple[tuple[int, int], Path]]:
    """Each snapshot with its whole epochs and steps of the next, oldest first."""
    named = ((_NAME.fullmatch(path.name), path) for path in folder.glob("snapshots/*.pt"))
    return sorted(((int(name[1]), int(name[2])), path) for name, path in named if name)


def save_snapshot(folder: Path, stored: dict[str, Any], keep: int) -> Path:
    state = stored["training"]
    # The run's key in the name lets train.start_from find the file in the archive.
    name = f"epoch{state['epoch']:04}-step{state['step']:06}-{state['run'][:8]}.pt"
    store.save(path := folder / "snapshots" / name, stored)
    for _, old in positions(folder)[:-keep]:
        old.unlink()
    run = read_json(folder / RUN_FILE) or {}
    write_json(folder / RUN_FILE, run | {"seconds": round(state["seconds"]["total"])}, indent=1)
    return path


def newest_snapshot(folder: Path, run: str) -> dict[str, Any] | None:
    for _, path in reversed(positions(folder)):
        try:
            stored = store.read(path)
        except store.Damaged:
            log.warning(f"{path} is damaged, so training goes back to the snapshot before it")
            path.unlink()
        else:
            if stored["training"]["run"] == run:
                return stored
    return None


def can_continue(folder: Path, run: str, epochs: int) -> bool:
    found = positions(folder)
    return bool(found) and found[-1][1].stem.endswith(run[:8]) and found[-1][0] <= (epochs, 0)


def put_away(folder: Path, archive: Path, why: str) -> None:
    """Empty the folder for a new run, moving the old one to the archive."""
    if positions(folder):
        archive.mkdir(parents=True, exist_ok=True)
        target = archive / f"{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9:09}"
        shutil.move(folder, target)
        log.info(f"train: starting again ({why}). The earlier run is kept in {target}")
    else:
        shutil.rmtree(folder)
    folder.mkdir()


def bring_back(folder: Path, archive: Path, run: str, epochs: int) -> None:
    """If these very settings were trained before, carry on from there."""
    earlier = [old for old in archive.glob("*") if can_continue(old, run, epochs)]
    if earlier:
        furthest = max(earlier, key=lambda old: (positions(old)[-1][0], old.name))
        log.info(f"train: these settings were trained before; taking that run from {furthest}")
        folder.rmdir()
        shutil.move(furthest, folder)


def trim_archive(archive: Path, in_use: Path | None) -> None:
    short = [
        old
        for old in sorted(archive.glob("*"))
        if (read_json(old / RUN_FILE) or {}).get("seconds", _LONG_RUN_SECONDS) < _LONG_RUN_SECONDS
        and not (in_use and old.resolve() in in_use.resolve().parents)
    ]
    for old in short[:-_SHORT_RUNS_KEPT]:
        log.info(f"train: deleting {old}, which took under {_LONG_RUN_SECONDS // 60} minutes")
        shutil.rmtree(old)
