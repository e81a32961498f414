"""What the benchmarks share: arguments, scratch folders, projects, timing and tables."""

import argparse
import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")

# Commands come from this Python's environment, whether or not it is activated.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# Downloaded encoders stay where they are when `use_cache` moves the rest.
os.environ.setdefault("HF_HOME", str(USER_CACHE / "huggingface"))


# Arguments and folders


def argument_parser(description, *, keep=False):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if keep:
        parser.add_argument("--keep", type=absolute, help="a new folder in which the projects stay")
    return parser


def absolute(path):
    return Path(path).absolute()


@contextmanager
def scratch_folder(keep=None):
    """A folder to work in. It has its own feature cache, so the user's is neither used nor lost."""
    with tempfile.TemporaryDirectory() as name:
        folder = keep or Path(name)
        folder.mkdir(parents=True, exist_ok=True)
        use_cache(folder / "cache")
        yield folder


def use_cache(folder):
    """For this process and its commands. A first run must be timed with an empty cache."""
    os.environ["XDG_CACHE_HOME"] = str(folder)


# Timing


@dataclass(frozen=True)
class Cost:
    seconds: float  # by the clock
    cpu_seconds: float
    peak_megabytes: float  # of the largest process, mapped files included


def command(words, folder="."):
    """Run a command, and return its cost. Its output is shown only if it fails."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, words)), cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            output.seek(0)
            sys.exit(output.read())
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def timed(function, *arguments):
    """The function's result, and its CPU seconds."""
    started = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - started


def fastest_of_each(*functions, repeats=3, clock=time.perf_counter, before=lambda: None):
    """Each one's shortest time. They take turns, so that a slow spell of the machine hits all."""
    times = np.zeros((repeats, len(functions)))
    for repeat, number in np.ndindex(times.shape):
        before()
        started = clock()
        functions[number]()
        times[repeat, number] = clock() - started
    return times.min(axis=0).tolist()


def cpu_of_commands():
    """A clock: the CPU seconds of all the commands that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_megabytes():
    """Of this process, so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


# Projects


def init(root, images, task, *options, settings=()):
    """A project as `pipeline-alex init` writes it. Each setting is `KEY=VALUE`."""
    words = ["pipeline-alex", "init", root, "--images", images, "--task", task, *options]
    for setting in settings:
        words += ["--set", setting]
    return command(words)


def write_config(root, images, task="classify", **sections):
    """A project with these settings alone."""
    (root / "config").mkdir(parents=True, exist_ok=True)
    settings = {"images": str(absolute(images)), "task": task, **sections}
    (root / "config/config.yaml").write_text(yaml.safe_dump(settings))
    return root


def snakemake(root, *words):
    return command(["snakemake", "--cores", 8, *words], root)


def read_metrics(root):
    return json.loads((root / "results/evaluate/metrics.json").read_text())


def training_seconds(root):
    """How training spent its time, by activity."""
    import torch  # not at the top, where it would count in every benchmark's memory

    return torch.load(root / "results/train/model.pt")["seconds"]


def write_noise(folder, numbers, side, classes=100):
    """Distinct JPEGs of blurred blocks, in a folder per class."""
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(numbers.start)
    for number in numbers:
        blocks = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8))
        blocks.resize((side, side)).save(f"{folder}/{number % classes}/{number}.jpg")


# Tables


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


def print_header(*titles):
    """The start of a Markdown table."""
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
