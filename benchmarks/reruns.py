"""A run with nothing to do, and one after adding 10 photos: reruns.py FOLDER_OF_CLASSES"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import command, cpu_of_commands, fastest_of_each, init
from PIL import Image

SNAKEMAKE = ["snakemake", "--cores", 8]
PACKING = {"Snakemake": [*SNAKEMAKE, "mean", "labels"], "the command": ["pipeline-alex", "pack"]}
RANDOM = np.random.default_rng(0)


def timed(words, root):
    """Seconds by the clock, and of CPU."""
    before = cpu_of_commands()
    return np.array([command(words, root)[0], cpu_of_commands() - before])


def add_photos(images):
    folders = sorted({path.parent for path in images.rglob("*.jpg")})
    for number in range(10):
        noise = Image.fromarray(RANDOM.integers(256, size=(32, 32, 3), dtype=np.uint8))
        noise.save(folders[-1 - number % len(folders)] / f"added{RANDOM.integers(1 << 60)}.jpg")
    time.sleep(2)  # the hashes of newer files are not cached


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    images = shutil.copytree(sys.argv[1], scratch / "images", copy_function=shutil.copyfile)
    for way, words in PACKING.items():
        init(root := scratch / way, images, "classify", "train.model=linear", "train.epochs=0")
        first = timed(words, root)
        add_photos(images)
        added = timed(words, root)
        for clock, before, after in zip(("clock", "CPU"), first, added, strict=True):
            print(
                f"{way}, {clock}: first {before:.1f} s; after adding 10 photos {after:.1f} s: "
                f"{after / before:.2f} of it"
            )
    command(SNAKEMAKE, root)
    (scratch / "Snakefile").write_text("rule all:\n    input: 'Snakefile'\n")
    idle, find, start_up = fastest_of_each(
        lambda: command(SNAKEMAKE, root),
        lambda: command(["find", images, "-type", "f", "-printf", "%s %T@ %p\n"], root),
        lambda: command(SNAKEMAKE, scratch),
        clock=cpu_of_commands,
    )

print(f"CPU: nothing to do {idle:.2f} s; find with stat {find:.2f} s; start-up {start_up:.2f} s")
print(f"  {idle / (find + start_up):.2f} times their sum")
