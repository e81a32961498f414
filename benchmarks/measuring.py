"""What the benchmarks share: timing a command or a function, and writing a project."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def command(words, folder):
    """Seconds, and the peak memory in MB of the largest process, mapped files included."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, words)), cwd=folder, env=ENVIRONMENT, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read())
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def fastest(function, repeats=3):
    return fastest_of_each(function, repeats=repeats)[0]


def fastest_of_each(*functions, repeats=3, clock=time.perf_counter, before=lambda: None):
    """They take turns, so that a slow spell of the machine falls on all of them."""
    times = np.zeros((repeats, len(functions)))
    for repeat, number in np.ndindex(times.shape):
        before()
        started = clock()
        functions[number]()
        times[repeat, number] = clock() - started
    return times.min(axis=0).tolist()


def cpu_of_commands():
    """A clock: the CPU seconds of all the commands that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def init(folder, images, task, *settings):
    sets = [word for setting in settings for word in ("--set", setting)]
    images = Path(images).absolute()
    return command(
        ["pipeline-alex", "init", folder, "--images", images, "--task", task, *sets], "."
    )


def write_config(folder, images, task="classify", **sections):
    (folder / "config").mkdir(parents=True, exist_ok=True)
    settings = {"images": str(Path(images).absolute()), "task": task, **sections}
    (folder / "config/config.yaml").write_text(yaml.safe_dump(settings))
    return folder


def write_noise(folder, numbers, side, classes=100):
    """Distinct JPEGs of blurred blocks, in a folder per class."""
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(numbers.start)
    for number in numbers:
        blocks = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8))
        blocks.resize((side, side)).save(f"{folder}/{number % classes}/{number}.jpg")
