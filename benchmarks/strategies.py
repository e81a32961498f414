"""`linear` under each strategy with 3 workers, as `init` sets it up: strategies.py IMAGES

The slow worker is paused for four fifths of the time, from outside. Those runs take 2 epochs.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from measuring import ENVIRONMENT, command, init

CASES = [
    *((strategy, 10, False) for strategy in ("ddp", "easgd", "eamsgd")),
    *(("eamsgd", tau, False) for tau in (1, 100)),
    *((strategy, 10, True) for strategy in ("ddp", "eamsgd")),
]


def train(root, slow):
    process = subprocess.Popen(["pipeline-alex", "train"], cwd=root, env=ENVIRONMENT)
    while slow and process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            workers = psutil.Process(process.pid).children()
            if len(workers) == 3 and "train: on" in (root / "logs/train.log").read_text():
                workers[2].suspend()
                time.sleep(0.04)
                workers[2].resume()
        time.sleep(0.01)
    if process.wait():
        sys.exit("training failed")


with tempfile.TemporaryDirectory() as name:
    print("| strategy | tau | slow worker | test top-1 | seconds per epoch | synchronising |")
    print("|---|---|---|---|---|---|")
    for number, (strategy, tau, slow) in enumerate(CASES):
        root = Path(name) / str(number)
        train_settings = f"train={{model: linear, workers: 3, strategy: {strategy}, tau: {tau}}}"
        epochs = 2 if slow else 10
        more = f"train.epochs={epochs}", "evaluate.baselines=false"
        init(root, sys.argv[1], "classify", train_settings, *more)
        if number:
            shutil.copytree(
                Path(name) / "0/results",
                root / "results",
                ignore=lambda folder, _: ["train"] * folder.endswith("results"),
            )
        train(root, slow)
        command(["pipeline-alex", "evaluate"], root)
        top1 = json.loads((root / "results/evaluate/metrics.json").read_text())["test"]["top1"]
        spent = torch.load(root / "results/train/model.pt")["seconds"]
        steps = spent["computing"] + spent["waiting for data"] + spent["synchronising"]
        cells = strategy, "" if strategy == "ddp" else tau, "yes" if slow else "", f"{top1:.3f}"
        print(
            "",
            *cells,
            f"{steps / epochs:.1f}",
            f"{spent['synchronising'] / steps:.0%} |",
            sep=" | ",
            flush=True,
        )
