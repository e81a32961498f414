"""A run with nothing to do, and one after adding 10 photos."""

import shutil
import time

import numpy as np
from measuring import (
    absolute,
    argument_parser,
    command,
    cpu_of_commands,
    fastest_of_each,
    init,
    scratch_folder,
    snakemake,
)
from PIL import Image

WAYS_TO_PACK = {
    "Snakemake": lambda root: snakemake(root, "mean", "labels"),
    "the command": lambda root: command(["pipeline-alex", "pack"], root),
}
RANDOM = np.random.default_rng(0)


def add_photos(images):
    folders = sorted({path.parent for path in images.rglob("*.jpg")})
    for number in range(10):
        noise = Image.fromarray(RANDOM.integers(256, size=(32, 32, 3), dtype=np.uint8))
        noise.save(folders[-1 - number % len(folders)] / f"added{RANDOM.integers(1 << 60)}.jpg")
    time.sleep(2)  # the hashes of newer files are not cached


def print_ratio(title, first, added):
    print(
        f"{title}: first {first:.1f} s; after adding 10 photos {added:.1f} s: "
        f"{added / first:.2f} of it"
    )


def main(scratch, originals):
    images = shutil.copytree(originals, scratch / "images", copy_function=shutil.copyfile)
    for way, pack in WAYS_TO_PACK.items():
        root = scratch / way
        init(root, images, "classify", settings=["train.model=linear", "train.epochs=0"])
        first = pack(root)
        add_photos(images)
        added = pack(root)
        print_ratio(f"{way}, clock", first.seconds, added.seconds)
        print_ratio(f"{way}, CPU", first.cpu_seconds, added.cpu_seconds)
    snakemake(root)
    (scratch / "Snakefile").write_text("rule all:\n    input: 'Snakefile'\n")
    idle, find, start_up = fastest_of_each(
        lambda: snakemake(root),
        lambda: command(["find", images, "-type", "f", "-printf", "%s %T@ %p\n"]),
        lambda: snakemake(scratch),
        clock=cpu_of_commands,
    )
    print(f"CPU: nothing to do {idle:.2f} s; find with stat {find:.2f} s; start {start_up:.2f} s")
    print(f"  {idle / (find + start_up):.2f} times their sum")


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("images", type=absolute, help="JPEGs, in a folder per class")
    options = parser.parse_args()
    with scratch_folder() as folder:
        main(folder, options.images)
