"""kill -9 at seeded random moments, run by hand: python tests/stress_kills.py [KILLS] [SEED]

Each project is killed up to ten times, then left to finish, and must equal an undisturbed one.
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


def mend_dvc(root):
    """The one case that needs another command first, as docs/workflow.md says."""
    if (locks := root / ".dvc/tmp/rwlock").exists() and not locks.stat().st_size:
        print("DVC was killed while it rewrote its lock file", flush=True)
        shell(root, "pipeline-alex index")


def kill_once(root, command, target, delay):
    """Whether the run was killed, `delay` seconds into the stage."""
    if any(root.glob(f"results/{target}/done.*")):
        return False
    mend_dvc(root)
    process, output = start(root, command), ""
    for line in process.stdout:
        output += line
        if line.startswith(f"{target}: "):
            time.sleep(delay)
            os.killpg(process.pid, signal.SIGKILL)
            break
    output += process.communicate()[0]
    assert process.returncode in (0, -signal.SIGKILL), output
    assert "Traceback" not in output, output
    return bool(process.returncode)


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
            # Training has the most to lose, so it draws a third of the kills.
            targets = dice.choices([*STAGES, "train", "train"], k=min(10, kills - killed.total()))
            for stage in sorted(targets, key=STAGES.index):
                killed[stage] += kill_once(root, command, stage, dice.uniform(0, seconds[stage]))
            mend_dvc(root)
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
