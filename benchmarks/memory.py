"""Peak memory of pack and train at ten times the data, not counting memory-mapped files."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from measuring import ENVIRONMENT, write_config, write_noise

COUNTS = 3000, 30_000


def peak(stage, root):
    """MB, over all of the stage's processes, sampled 50 times a second."""
    process, most = psutil.Popen(["pipeline-alex", stage], cwd=root, env=ENVIRONMENT), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [member.memory_info() for member in (process, *process.children(True))]
            most = max(most, sum(memory.rss - memory.shared for memory in family))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{stage} failed")
    return most / 2**20


with tempfile.TemporaryDirectory() as name:
    images, peaks = Path(name) / "images", {"pack": [], "train": []}
    for start, count in zip((0, *COUNTS), COUNTS, strict=False):
        write_noise(images, range(start, count), 32)
        train = {"model": "linear", "epochs": 1, "device": "cpu"}
        root = write_config(Path(name) / str(count), images, pack={"size": [128, 128]}, train=train)
        for stage, found in peaks.items():
            found.append(peak(stage, root))

for stage, (small, large) in peaks.items():
    print(f"{stage}: {small:,.0f} MB, then {large:,.0f} MB: {large / small:.2f} times")
