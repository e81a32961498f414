"""From raw images to a test score: the product, and then its peers.

The images are in train, val (or validation) and test folders. If test has no label of train's, the
task is to match. The peers are peer.py, which fine-tunes, and frozen_peer.py.
"""

import os
import sys
from unittest import mock

import numpy as np
from measuring import (
    absolute,
    argument_parser,
    command,
    init,
    print_header,
    print_row,
    read_metrics,
    scratch_folder,
    snakemake,
    use_cache,
)

from pipeline_alex.metrics.intervals import score_interval
from pipeline_alex.metrics.retrieval import retrieve
from pipeline_alex.probe.backbones import SIGLIP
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
    use_cache(root.with_name(f"{root.name}-cache"))
    seconds = init(root, images, task, *options).seconds + snakemake(root).seconds
    return scores_of(root), seconds


def earlier_release(source, root, images, task):
    with mock.patch.dict(os.environ, PYTHONPATH=str(source)):
        return product(root, images, task)


def with_a_new_rate(root):
    rate = 2 * Project.open(root).config.train.lr
    seconds = snakemake(root, "--config", f"train={{lr: {rate}}}").seconds
    return scores_of(root), seconds


def scores_of(root):
    metrics = read_metrics(root)
    bounds = metrics["test_interval"]
    return {k: (v, *bounds.get(k, {}).values()) for k, v in metrics["test"].items()}


def peer(name, scratch, images, task, *options):
    script = absolute(__file__).with_name(name)
    seconds = command([sys.executable, script, task, images, "peer.npz", *options], scratch).seconds
    outputs, labels = np.load(scratch / "peer.npz").values()
    rows = np.arange(len(labels))
    values, clusters = {"top1": (outputs.argmax(axis=1) == labels).astype(float)}, rows
    if task == "match":
        found = retrieve(outputs, labels, rows)
        values, clusters = found.per_query(), labels[found.queries]
    return {k: (v.mean(), *score_interval(v, clusters, 1000)) for k, v in values.items()}, seconds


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
        "frozen DINOv2-small": peer("frozen_peer.py", scratch, images, task),
        "frozen SigLIP 2": peer("frozen_peer.py", scratch, images, task, "--model", SIGLIP.name),
    }
    if earlier:
        rows["the earlier release"] = earlier_release(earlier, scratch / "earlier", images, task)
    print_header("run", *MEASURES[task].values(), "seconds", "times sooner than fine-tuning")
    for name, (scores, seconds) in rows.items():
        cells = [cell(*scores.get(measure, ())) for measure in MEASURES[task]]
        timing = f"{seconds:.0f}", f"{rows['the fine-tuning peer'][1] / seconds:.1f}"
        print_row(name, *cells, *timing)


if __name__ == "__main__":
    parser = argument_parser(__doc__, keep=True)
    parser.add_argument("images", type=absolute)
    parser.add_argument("--earlier", type=absolute, help="the src folder of a release to compare")
    options = parser.parse_args()
    with scratch_folder(options.keep) as folder:
        main(options.images, folder, options.earlier)
