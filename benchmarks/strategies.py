"""`linear` under each strategy with 3 workers, as `init` sets it up.

The slow worker is paused for four fifths of the time, from outside. Those runs take 2 epochs.
"""

import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil
from measuring import (
    absolute,
    argument_parser,
    command,
    init,
    print_header,
    print_row,
    read_metrics,
    scratch_folder,
    training_seconds,
)

CASES = [  # strategy, tau, and whether a worker is slow
    ("ddp", 10, False),
    ("easgd", 10, False),
    ("eamsgd", 1, False),
    ("eamsgd", 10, False),
    ("eamsgd", 100, False),
    ("ddp", 10, True),
    ("eamsgd", 10, True),
]


def train(root, slow):
    process = subprocess.Popen(["pipeline-alex", "train"], cwd=root)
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


def copy_batches(source, root):
    for stage in ("index", "pack", "mean", "labels"):
        shutil.copytree(source / "results" / stage, root / "results" / stage)


def main(scratch, images):
    print_header(
        "strategy", "τ", "slow worker", "epochs", "test top-1", "seconds per epoch", "synchronising"
    )
    for number, (strategy, tau, slow) in enumerate(CASES):
        root, epochs = scratch / str(number), 2 if slow else 10
        settings = [
            f"train={{model: linear, workers: 3, strategy: {strategy}, tau: {tau}}}",
            f"train.epochs={epochs}",
            "evaluate.baselines=false",
        ]
        init(root, images, "classify", settings=settings)
        if number:
            copy_batches(scratch / "0", root)
        train(root, slow)
        command(["pipeline-alex", "evaluate"], root)
        spent = training_seconds(root)
        seconds = spent["computing"] + spent["waiting for data"] + spent["synchronising"]
        print_row(
            f"`{strategy}`",
            "" if strategy == "ddp" else tau,
            "yes" if slow else "",
            epochs,
            f"{read_metrics(root)['test']['top1']:.3f}",
            f"{seconds / epochs:.1f}",
            f"{spent['synchronising'] / seconds:.0%}",
        )


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("images", type=absolute)
    options = parser.parse_args()
    with scratch_folder() as folder:
        main(folder, options.images)
