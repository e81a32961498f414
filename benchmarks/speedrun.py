"""How soon `speedrun` reaches what `bn-inception` has after 15 minutes: speedrun.py CIFAR_FOLDER

Both are scored on the same val split, in short epochs. Time spent validating is left out.
"""

import csv
import sys
import tempfile
from pathlib import Path

import torch
from measuring import command, write_config

from pipeline_alex.config.loading import merged
from pipeline_alex.project.init import read_recipe

SECONDS, EPOCH_SIZE = 900, 4096


def trained(root, recipe, **train):
    """Each epoch's seconds of training so far, and its val top-1."""
    train |= {"epoch_size": EPOCH_SIZE, "device": "cpu"}
    settings = merged(read_recipe(recipe), {"index": {"val": 0.02}, "train": train})
    command(["pipeline-alex", "train"], write_config(root, sys.argv[1], **settings))
    with (root / "results/train/history.csv").open() as file:
        scores = [float(row["val_score"]) for row in csv.DictReader(file)]
    spent = torch.load(root / "results/train/model.pt")["seconds"]
    each = (spent["computing"] + spent["waiting for data"]) / len(scores)
    return [(each * number, score) for number, score in enumerate(scores, 1)]


with tempfile.TemporaryDirectory() as name:
    root = Path(name)
    # The recipe lowers its rate every two passes over the data, and 15 minutes are not that many.
    first = trained(root, "bn-inception", epochs=1, schedule="constant")
    slow = trained(root, "bn-inception", epochs=round(SECONDS / first[0][0]), schedule="constant")
    seconds, goal = slow[-1][0], max(score for _, score in slow)
    print(f"bn-inception: val top-1 {goal:.3f} within {seconds:.0f} s")
    fast = trained(root, "speedrun", epochs=4)
    print(f"speedrun: val top-1 {fast[-1][1]:.3f} after {fast[-1][0]:.0f} s")
    for when, score in fast:
        if score >= goal:
            print(f"it had {score:.3f} after {when:.0f} s, {seconds / when:.1f} times sooner")
            break
