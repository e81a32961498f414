"""A step on the meta device fails on any tensor left on the CPU, and on any wait for a value."""

from types import SimpleNamespace

import pytest
import torch
from support import build, configure, new_project

from pipeline_alex.models.device import Hardware
from pipeline_alex.packing.packed import Packed
from pipeline_alex.training.builder import Builder
from pipeline_alex.training.distributed.single import Single
from pipeline_alex.training.distributed.team import Team
from pipeline_alex.training.learner import Learner
from pipeline_alex.training.loader import PixelFeed
from pipeline_alex.training.stopwatch import Stopwatch
from pipeline_alex.workspace import Project

META = torch.device("meta")


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    roots = {
        t: new_project(tmp_path_factory.mktemp(t), t, pack={"size": [72, 72]})
        for t in ("match", "classify")
    }
    for root in roots.values():
        build(root, "mean")
    return roots


@pytest.mark.parametrize(
    ("task", "model", "loss", "augment", "resident"),
    [
        ("classify", "alexnet", "nll", {"crop": [67, 67], "per_batch": True}, False),
        ("match", "alexnet", "rolled", {"crop": [67, 67]}, True),
        ("classify", "bn_inception", "squared_error", {"pad": 4}, False),
        ("match", "convnet", "contrastive", {"colour": 1}, False),
        ("classify", "linear", "nll", {}, True),
        ("classify", "speedrun", "nll", {"pad": 2, "alternate": True, "colour": 1}, True),
        ("match", "resnet", "contrastive", {}, False),
        ("match", "dino", "rolled", {"pad": 2}, True),
    ],
)
def test_a_step_stays_on_the_device(packed, encoders, task, model, loss, augment, resident):
    views = [{"model": encoders[model], "layer": 2, "grey": True}] if model in encoders else None
    train = {"model": encoders.get(model, model), "views": views, "loss": loss, "average": 0.9}
    project = Project.open(configure(packed[task], train=train), {"train": {"augment": augment}})
    builder = Builder(project, Packed(project.results("pack")))
    start = builder.plain()
    order = SimpleNamespace(
        config=project.config, packed=builder.data.folder, features=None, start=start
    )
    learner = Learner(start.network(), order, Hardware(META), Single(Team()), Stopwatch({}))
    learner.feed = PixelFeed(builder.data["train"], project.config.train.augment, META, resident)
    learner.start()
    learner.live.train()
    results = [learner.learn(batch, 0.1) for batch in learner.batches(0, [0])]
    assert [(result.device, result.shape) for result in results] == [(META, (2,))]
