import os
import signal

import numpy as np
import pytest
import torch
from support import (
    build,
    configure,
    history,
    last_weights,
    metrics,
    new_project,
    same_weights,
    snapshots,
    stored,
)

from pipeline_alex import PipelineError
from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.errors import Interrupted
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.training.learner import Learner
from pipeline_alex.training.optimise import learning_rate, make_optimizer

EVERYTHING = {
    "model": "speedrun",
    "width": 0.1,
    "epochs": 3,
    "schedule": "cosine",
    "warmup": 0.5,
    "average": 0.9,
    "accumulate": 2,
    "augment": {"pad": 2, "colour": 0.5},
}


def at_batch(monkeypatch, number, action):
    learn, seen = Learner.learn, []

    def counted(self, batch, rate):
        seen.append(batch)
        if len(seen) == number:
            action(self)
        return learn(self, batch, rate)

    monkeypatch.setattr(Learner, "learn", counted)


def figures(root):
    return [{k: v for k, v in row.items() if k != "seconds"} for row in history(root)]


@pytest.mark.parametrize(
    ("task", "train", "stop"),
    [
        ("match", EVERYTHING, signal.SIGTERM),
        (
            "classify",
            {"optimizer": "sgd", "lr": 0.05, "epoch_size": 50, "epochs": 4},
            signal.SIGINT,
        ),
    ],
)
def test_resumed_run_equals_uninterrupted_run(tmp_path, monkeypatch, task, train, stop):
    build(whole := new_project(tmp_path / "whole", task, train=train), "train")
    at_batch(monkeypatch, 9, lambda _: os.kill(os.getpid(), stop))
    with pytest.raises(Interrupted, match="with a snapshot"):
        build(broken := new_project(tmp_path / "broken", task, train=train), "train")
    assert stored(snapshots(broken)[-1])["training"]["step"] > 0
    build(broken, "train")
    assert same_weights(last_weights(broken), last_weights(whole))
    assert same_weights(stored(broken)["weights"], stored(whole)["weights"])
    assert figures(broken) == figures(whole)


def test_snapshots_by_the_clock_change_nothing(project, finished):
    build(project, "train", fresh=True, train={"snapshot_minutes": 1e-9, "keep_snapshots": 4})
    assert [stored(path)["training"]["step"] > 0 for path in snapshots(project)] == [1, 1, 1, 0]
    assert same_weights(last_weights(project), last_weights(finished["match"]))
    assert figures(project) == figures(finished["match"])


def test_snapshots_come_every_n_epochs_and_at_the_end(project):
    build(
        project, "train", fresh=True, train={"snapshot_every": 2, "validate_every": 2, "epochs": 5}
    )
    assert [stored(path)["training"]["epoch"] for path in snapshots(project)] == [2, 4, 5]
    assert [row["epoch"] for row in history(project) if row["val_score"]] == ["2", "4", "5"]


@pytest.mark.parametrize("damage", [lambda b: b[:999], lambda b: b[:90_000] + b"flip" + b[90_004:]])
def test_a_damaged_snapshot_falls_back_to_the_one_before(project, said, damage):
    before, newest = last_weights(project), snapshots(project)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    (project / "results/train/model.pt").unlink()
    build(project, "train")
    assert any("is damaged, so training goes back" in message for message in said)
    assert same_weights(last_weights(project), before)


def test_a_loss_that_is_not_finite_stops_the_run_and_saves_nothing_bad(project, monkeypatch):
    at_batch(monkeypatch, 9, lambda learner: learner.live.head.bias.data.fill_(torch.nan))
    with pytest.raises(PipelineError, match=r"not finite.*Lower train.lr"):
        build(project, fresh=False, train={"lr": 0.002})
    assert len(snapshots(project)) == 1
    assert all(weight.isfinite().all() for weight in last_weights(project).values())
    assert not (project / "results/train/model.pt").exists()


def test_an_error_in_the_loader_reaches_the_user(project, monkeypatch):
    def broken(*_):
        raise PipelineError("the batch is gone")

    monkeypatch.setattr(Split, "image", broken)
    with pytest.raises(PipelineError, match="the batch is gone"):
        build(project, "train", fresh=True)


def test_the_best_epoch_is_kept_and_patience_ends_the_run(project, monkeypatch):
    scores = iter([0.1, 0.6, 0.5, 0.4])
    monkeypatch.setattr(
        "pipeline_alex.tasks.match.objective.MatchObjective.validate",
        lambda *_: {"score": next(scores), "error": 0, "loss": 0},
    )
    build(project, "train", fresh=True, train={"epochs": 9, "patience": 2})
    assert len(history(project)) == 4
    assert same_weights(stored(project)["weights"], stored(snapshots(project)[0])["weights"])
    assert stored(project)["epoch"] == stored(snapshots(project)[0])["training"]["epoch"] == 2


def test_validation_and_evaluation_agree_and_both_subtract_the_mean(tmp_path):
    build(root := new_project(tmp_path, "classify", train={"model": "linear", "epochs": 1}))
    weights, val = stored(root)["weights"], Packed(root / "results/pack")["val"]
    mean = np.load(root / "results/mean/img_mean.npy").transpose(1, 2, 0)
    centred = torch.tensor((val.take(range(len(val))) - mean) / 255).flatten(1)
    logits = centred @ weights["head.weight"].T + weights["head.bias"]
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(val.labels)).item()
    assert float(history(root)[0]["val_loss"]) == pytest.approx(loss, rel=1e-5)
    assert float(history(root)[0]["val_score"]) == metrics(root)["val"]["top1"]


def test_accumulating_equals_one_larger_batch(tmp_path):
    train = {"model": "linear", "optimizer": "sgd", "epoch_size": 32, "augment": {"mirror": False}}
    for name, size in (("one", {"batch_size": 16}), ("two", {"batch_size": 8, "accumulate": 2})):
        build(new_project(tmp_path / name, "classify", train=train | size), "train")
    torch.testing.assert_close(last_weights(tmp_path / "one"), last_weights(tmp_path / "two"))


def test_cost_lines_and_the_profile_appear_on_request(project, said):
    build(configure(project, train={"log_every": 4, "profile": True}), "train", fresh=True)
    assert [m.split(":")[1] for m in said if " cost " in m][:2] == [" step 4", " step 8"]
    assert "aten::" in (project / "logs/profile.json").read_text()
    assert any("Self CPU" in message for message in said)


@pytest.mark.parametrize(("nesterov", "moves"), [(False, (1, 1.9)), (True, (1.9, 2.71))])
def test_sgd_by_hand_decays_weights_only_and_doubles_the_bias_rate(nesterov, moves):
    layer = torch.nn.Linear(1, 1)
    torch.nn.init.ones_(layer.weight), torch.nn.init.ones_(layer.bias)
    settings = TrainSettings(optimizer="sgd", weight_decay=0.5, bias_lr=2, nesterov=nesterov)
    optimizer = make_optimizer(layer, settings)
    for step in range(2):
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * group["factor"]
        layer.weight.grad, layer.bias.grad = torch.ones(1, 1), torch.ones(1)
        optimizer.step()
        assert step or layer.weight.item() == pytest.approx(1 - 0.01 * 1.5 * moves[0])
    assert layer.bias.item() == pytest.approx(1 - 0.02 * sum(moves))


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"schedule": "step"}, {0: 1, 19: 1, 20: 0.1, 39: 0.1, 40: 0.01}),
        ({"schedule": "exponential", "lr_factor": 0.94}, {1: 1, 2: 0.94, 5: 0.8836}),
        ({"schedule": "cosine", "warmup": 2, "epochs": 10}, {0: 0.05, 1: 0.55, 2: 1, 6: 0.5}),
    ],
)
def test_schedules_by_hand(settings, rates):
    found = {e: learning_rate(TrainSettings(lr=1, **settings), e, 0, 10, []) for e in rates}
    assert found == pytest.approx(rates)


def test_the_auto_schedule_drops_only_after_epoch_five_and_on_a_plateau():
    errors = [0.9, 0.9, 0.9, 0.9, 0.9, 0.8, 0.7, 0.699, 0.695, 0.5]
    rows = [{"epoch": epoch, "val_error": error} for epoch, error in enumerate(errors, 1)]
    found = [
        learning_rate(TrainSettings(lr=1, schedule="auto"), n, 0, 1, rows[:n]) for n in range(11)
    ]
    assert found == pytest.approx([1] * 9 + [0.1, 0.1])
