"""A release, in an environment of its own, against the torch model of its project.

Run it in a trained match project. PHOTOS are photos that its catalogue does not have.
"""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import requests
from measuring import (
    absolute,
    argument_parser,
    command,
    print_header,
    print_row,
    read_csv,
)

ROUNDS, TIMED_PHOTOS, SERVED_PHOTOS = 3, 64, 16
EMBED = """import sys, time, pipeline_alex
model = pipeline_alex.load(sys.argv[1], device="cpu")
model.embed(sys.argv[2:10])
started = time.perf_counter()
model.embed(sys.argv[2:])
print(len(sys.argv[2:]) / (time.perf_counter() - started))"""


def megabytes_on_disk(folder):
    return int(subprocess.check_output(["du", "-sm", folder]).split()[0])


@contextmanager
def serving(environment, model):
    words = [environment / "bin/pipeline-alex", "serve", "--port", "0", "--model", model]
    process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    try:
        yield process, next(m[0] for line in process.stderr if (m := re.search(r"http:\S+/", line)))
    finally:
        process.terminate()
        process.wait()


def measure(environment, model, photos):
    """Seconds to the first answer, the server's megabytes after some more, and images a second."""
    started = time.perf_counter()
    with serving(environment, model) as (process, address):
        answered = []
        for photo in photos[:SERVED_PHOTOS]:
            files = {"image": photo.read_bytes()}
            requests.post(address + "assign", files=files).raise_for_status()
            answered.append(time.perf_counter())
        memory = process.memory_info().rss / 2**20
    words = [environment / "bin/python", "-c", EMBED, model, *photos[:TIMED_PHOTOS]]
    return answered[0] - started, memory, float(subprocess.check_output(words))


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("photos", metavar="PHOTOS", type=absolute)
    photos = sorted(path for path in parser.parse_args().photos.rglob("*") if path.is_file())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # This also fills the feature cache, so that the torch server starts as fast as it can.
        command(["pipeline-alex", "release", folder / "release"])
        command([sys.executable, "-m", "venv", folder / "env"])
        command([folder / "env/bin/pip", "install", "-r", "requirements.txt"], folder / "release")
        sides = [
            (Path(sys.prefix), Path("results/train/model.pt")),
            (folder / "env", folder / "release"),
        ]
        rounds = [[measure(*side, photos) for side in sides] for _ in range(ROUNDS)]
        figures, answers = [], []
        for (environment, model), own in zip(sides, zip(*rounds, strict=True), strict=True):
            seconds, memory, speed = zip(*own, strict=True)
            figures.append((megabytes_on_disk(environment), min(seconds), min(memory), max(speed)))
            out = folder / f"{len(answers)}.csv"
            words = ["assign", *photos, "--model", model, "--out", out]
            command([environment / "bin/pipeline-alex", *words])
            answers.append([(row["label"], row["decision"]) for row in read_csv(out)])
    print_header("", "torch", "release", "ratio")
    titles = "environment, MB", "start to first answer, s", "server's memory, MB", "images a second"
    for title, theirs, ours in zip(titles, *figures, strict=True):
        print_row(title, f"{theirs:,.1f}", f"{ours:,.1f}", f"{ours / theirs:.2f}")
    same = sum(ours == theirs for ours, theirs in zip(*answers, strict=True))
    print(f"the same first product and decision: {same} of {len(answers[0])} photos")


if __name__ == "__main__":
    main()
