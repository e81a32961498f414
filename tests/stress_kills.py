"""kill -9 at seeded random moments, run by hand: python tests/stress_kills.py [KILLS] [SEED]

Each project is killed again and again until it finishes, and must then equal an undisturbed one.
A kill waits for a randomly chosen stage to start, so that start-up does not absorb them all.
"""

import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from support import (
    STAGES,
    batch_bytes,
    last_weights,
    metrics,
    same_weights,
    shell,
    start,
    stored,
    work_log,
    write_images,
)

COMMANDS = ("snakemake --cores 8", "dvc repro", "pipeline-alex evaluate")
SETTINGS = "train={model: convnet, epochs: 6, batch_size: 32, threads: 1, snapshot_minutes: 0.002}"


def kill_once(root, command, seconds, dice):
    """The stage that was killed, or None if the run got to its end."""
    due = [stage for stage in STAGES if not any(root.glob(f"results/{stage}/done.*"))]
    target, process = dice.choice(due[:2] or STAGES), start(root, command)
    for line in process.stdout:
        assert "Traceback" not in line
        if line.startswith(f"{target}: "):
            time.sleep(dice.uniform(0, seconds[target]))
            os.killpg(process.pid, signal.SIGKILL)
            break
    output = process.communicate()[0]
    assert process.returncode in (0, -signal.SIGKILL), output
    return target if process.returncode else None


def main(kills=100, seed=0):
    dice, killed, projects = random.Random(seed), Counter(), 0
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_images(scratch / "photos", labels=150)
        shell(
            scratch,
            f"pipeline-alex init new --images photos --task match --set '{SETTINGS}' "
            "--set pack.batch_size=16",
        )
        shell(calm := shutil.copytree(scratch / "new", scratch / "calm"), COMMANDS[0])
        seconds = {line["stage"]: line["seconds"] for line in work_log(calm)}
        while killed.total() < kills:
            root = shutil.copytree(scratch / "new", scratch / str(projects))
            command = COMMANDS[projects % len(COMMANDS)]
            while killed.total() < kills and (stage := kill_once(root, command, seconds, dice)):
                killed[stage] += 1
            shell(root, command)
            assert batch_bytes(root) == batch_bytes(calm)
            assert same_weights(last_weights(root), last_weights(calm))
            assert same_weights(stored(root)["weights"], stored(calm)["weights"])
            assert metrics(root) == metrics(calm)
            projects += 1
            print(
                f"{projects} projects equal the undisturbed one, after {dict(killed)}", flush=True
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
