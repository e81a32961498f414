"""One tag project against a classify project for each column: tags.py [IMAGES COLUMN...]

Without IMAGES, garments are drawn. All the projects get the same splits and the same budget.
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path

import numpy as np
from measuring import command, cpu_of_commands

from pipeline_alex.dataset import demo
from pipeline_alex.dataset.tags import column_of, tags_of
from pipeline_alex.workspace import Project

DRAWN = ("colour", "kind", "length", "flare", "belt")
COLOURS = {
    "black": (50, 50, 50),
    "white": (200, 200, 200),
    "red": (190, 60, 60),
    "green": (60, 190, 60),
    "blue": (60, 60, 190),
    "yellow": (190, 190, 60),
    "purple": (190, 60, 190),
    "teal": (60, 190, 190),
}


def draw(folder, products):
    """Two photos of each product. A tenth of the cells are blank, and half the products test."""
    folder.mkdir(parents=True)
    rows = [("path", "product", "split", *DRAWN)]
    for product, number in np.ndindex(products, 2):
        cut, random = (
            np.random.default_rng(product).random(8),
            np.random.default_rng([product, number, 1]),
        )
        photo = demo._photo(kind := demo._KINDS[product % 4], cut, random)
        photo.save(folder / (name := f"{product}-{number}.jpg"), quality=90)
        cloth = np.median(np.asarray(photo)[22:32, 27:37], axis=(0, 1))
        colour = min(COLOURS, key=lambda name: np.linalg.norm(cloth - COLOURS[name]))
        length, flare = (
            ("short", "middle", "long")[int(3 * cut[1])],
            ("slim", "wide")[int(2 * cut[2])],
        )
        cells = colour, kind, length, flare, "belted" if cut[6] < 0.5 else "plain"
        split = (["train"] * 4 + ["val"] + ["test"] * 5)[product // 4 % 10]
        rows.append((name, f"p{product}", split, *(c * (random.random() > 0.1) for c in cells)))
    write(folder / "table.csv", rows)
    return folder


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def run(root, images, task, minutes, settings):
    """The scores, and the CPU seconds from `init` to the report."""
    started = cpu_of_commands()
    words = [
        "pipeline-alex",
        "init",
        root,
        "--images",
        images,
        "--task",
        task,
        "--minutes",
        minutes,
    ]
    command(words + [word for setting in settings for word in ("--set", setting)], ".")
    command(["pipeline-alex", "evaluate"], root)
    scores = json.loads((root / "results/evaluate/metrics.json").read_text())["test"]
    return scores, cpu_of_commands() - started


def main(scratch, options):
    images = options.images.absolute() if options.images else draw(scratch / "drawn", 1000)
    columns = options.columns or DRAWN
    named = f"index.columns.label=[{', '.join(columns)}]"
    ours, seconds = run(scratch / "tag", images, "tag", options.minutes, [*options.set, named])
    config = Project.open(scratch / "tag").config
    same = [
        *options.set,
        f"train.budget={config.train.budget}",
        f"pack.size={list(config.pack.size)}",
    ]
    with (scratch / "tag/results/pack/manifest.csv").open(newline="") as file:
        used = [row for row in csv.DictReader(file) if row["status"] == "used"]
    print(
        "| column | test images | tag | classify | CPU time of tag, against it |\n"
        + "|---" * 5
        + "|"
    )
    for column in columns:
        rows = [
            (images / row["path"], tag.partition("=")[2], row["split"])
            for row in used
            for tag in tags_of(row["label"])
            if column_of(tag) == column
        ]
        (folder := scratch / "tables" / column).mkdir(parents=True)
        for number, (path, *_) in enumerate(rows):
            (folder / f"{number}{path.suffix}").write_bytes(path.read_bytes())
        cells = ((f"{n}{path.suffix}", *rest) for n, (path, *rest) in enumerate(rows))
        write(folder / "table.csv", [("path", "label", "split"), *cells])
        theirs, alone = run(
            scratch / "classify" / column, folder, "classify", options.minutes, same
        )
        scores = f"{ours[f'accuracy_{column}']:.3f} | {theirs['top1']:.3f}"
        times = f"{seconds:.0f} s / {alone:.0f} s = {seconds / alone:.2f}"
        print(f"| {column} | {theirs['images']} | {scores} | {times} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="?")
    parser.add_argument("columns", nargs="*", help="each with one value per image")
    parser.add_argument("--minutes", default=1)
    parser.add_argument("--set", action="append", default=[], help="for every project")
    parser.add_argument("--keep", type=Path, help="a new folder in which the projects stay")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main((options.keep or Path(name)).absolute(), options)
