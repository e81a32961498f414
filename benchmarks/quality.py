"""From raw images to a test score, the product and then its peers: quality.py IMAGES

IMAGES has train, val (or validation) and test folders. If test has no label of train's, the task
is to match. The peers are peer.py, which fine-tunes, and frozen_peer.py.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from measuring import ENVIRONMENT, command

from pipeline_alex.metrics.intervals import score_interval
from pipeline_alex.metrics.retrieval import retrieve
from pipeline_alex.workspace import Project

MEASURES = {
    "match": {
        "recall_at_1": "Recall@1",
        "reranked_recall_at_1": "re-ranked",
        "map_at_r": "MAP@R",
        "group_f1": "`group` F1",
    },
    "classify": {"top1": "top-1"},
}
HURRIED_MINUTES = 1


def product(root, images, task, *options):
    seconds, _ = command(
        ["pipeline-alex", "init", root, "--images", images, "--task", task, *options], "."
    )
    seconds += command(["snakemake", "--cores", 8], root)[0]
    return scores_of(root), seconds


def earlier_release(source, root, images, task):
    with mock.patch.dict(ENVIRONMENT, PYTHONPATH=str(source.absolute())):
        return product(root, images, task)


def with_a_new_rate(root):
    rate = 2 * Project.open(root).config.train.lr
    seconds, _ = command(["snakemake", "--cores", 8, "--config", f"train={{lr: {rate}}}"], root)
    return scores_of(root), seconds


def scores_of(root):
    metrics = json.loads((root / "results/evaluate/metrics.json").read_text())
    bounds = metrics["test_interval"]
    return {k: (v, *bounds.get(k, {}).values()) for k, v in metrics["test"].items()}


def peer(name, scratch, images, task):
    script = Path(__file__).absolute().with_name(name)
    seconds, _ = command([sys.executable, script, task, images, "peer.npz"], scratch)
    outputs, labels = np.load(scratch / "peer.npz").values()
    rows = np.arange(len(labels))
    values, units = {"top1": (outputs.argmax(axis=1) == labels).astype(float)}, rows
    if task == "match":
        found = retrieve(torch.from_numpy(outputs), labels, rows)
        values, units = found.per_query(), labels[found.queries]
    return {k: (v.mean(), *score_interval(v, units, 1000)) for k, v in values.items()}, seconds


def cell(value=None, *bounds):
    interval = " ({:.3f} to {:.3f})".format(*bounds) if bounds else ""
    return "" if value is None else f"{value:.3f}{interval}"


def main(images, scratch, earlier):
    train, test = ({path.name for path in (images / s).iterdir()} for s in ("train", "test"))
    task = "classify" if train & test else "match"
    hurried = "--minutes", HURRIED_MINUTES
    rows = {
        "pipeline-alex": product(scratch / "usual", images, task),
        "then a new `train.lr`": with_a_new_rate(scratch / "usual"),
        f"`init --minutes {HURRIED_MINUTES}`": product(scratch / "hurried", images, task, *hurried),
        "the fine-tuning peer": peer("peer.py", scratch, images, task),
        "the frozen peer": peer("frozen_peer.py", scratch, images, task),
    }
    if earlier:
        rows["the earlier release"] = earlier_release(earlier, scratch / "earlier", images, task)
    titles = ["run", *MEASURES[task].values(), "seconds", "times sooner than fine-tuning"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for name, (scores, seconds) in rows.items():
        cells = [cell(*scores.get(measure, ())) for measure in MEASURES[task]]
        timing = f"{seconds:.0f}", f"{rows['the fine-tuning peer'][1] / seconds:.1f}"
        print("|", " | ".join([name, *cells, *timing]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder in which the projects stay")
    parser.add_argument("--earlier", type=Path, help="the src folder of a release to compare with")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(options.images.absolute(), (options.keep or Path(name)).absolute(), options.earlier)
