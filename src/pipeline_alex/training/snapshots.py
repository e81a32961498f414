"""A run's snapshots: naming them, keeping the newest, and finding the newest whole one."""

import re
from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.files import read_json, write_json
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.tensor_files import Damaged, MissingWeights

MODEL, HISTORY, RUN_FILE = "model.pt", "history.csv", "run.json"
_NAME = re.compile(r"epoch(\d+)-step(\d+)-\w+\.pt")


def positions(folder: Path) -> list[tuple[tuple[int, int], Path]]:
    """Each snapshot with its whole epochs and steps of the next, oldest first."""
    named = ((_NAME.fullmatch(path.name), path) for path in folder.glob("snapshots/*.pt"))
    return sorted(((int(name[1]), int(name[2])), path) for name, path in named if name)


def save_snapshot(folder: Path, snapshot: Checkpoint, keep: int) -> None:
    state = snapshot.training
    assert state is not None
    # The run's key in the name lets train.start_from find the file in the archive.
    name = f"epoch{state.epoch:04}-step{state.step:06}-{state.run[:8]}.pt"
    snapshot.save(folder / "snapshots" / name)
    for _, old in positions(folder)[:-keep]:
        old.unlink()
    note_seconds(folder, state.seconds["total"])


def note_seconds(folder: Path, seconds: float) -> None:
    facts = read_json(folder / RUN_FILE) or {}
    write_json(folder / RUN_FILE, facts | {"seconds": round(seconds)}, indent=1)


def newest_snapshot(folder: Path, run_key: str) -> Checkpoint | None:
    for _, path in reversed(positions(folder)):
        try:
            snapshot = Checkpoint.read(path)
        except MissingWeights as error:
            log.warning(f"training cannot carry on from its snapshots. {error}")
            return None
        except Damaged:
            log.warning(f"{path} is damaged, so training goes back to the snapshot before it")
            path.unlink()
        else:
            if snapshot.training and snapshot.training.run == run_key:
                return snapshot
    return None
