"""On images that cannot be told apart without learning."""

import pytest
from support import (
    assert_learnt,
    build,
    hard_project,
    history,
    manifest,
    metrics,
    new_project,
    photo,
    same_weights,
    stored,
)


@pytest.mark.parametrize(
    ("task", "train"),
    [
        ("match", {"loss": "contrastive"}),
        ("match", {"loss": "rolled"}),
        ("classify", {"loss": "nll", "optimizer": "sgd", "lr": 0.02, "average": 0.8}),
        ("classify", {"loss": "squared_error"}),
    ],
)
def test_each_loss_learns_what_raw_pixels_do_not_show(tmp_path, task, train):
    build(hard_project(tmp_path, task, train=train))
    assert_learnt(tmp_path)


@pytest.mark.parametrize(("task", "score"), [("match", "recall_at_1"), ("classify", "top1")])
def test_a_model_that_learns_nothing_fails(tmp_path, task, score):
    build(hard_project(tmp_path, task, train={"lr": 1e-12, "epochs": 1}))
    assert metrics(tmp_path)["test"][score] < 0.4


def test_matching_is_validated_on_what_the_report_calls_val(finished):
    best = max(float(row["val_score"]) for row in history(finished["match"]))
    assert best == pytest.approx(metrics(finished["match"])["val"]["map_at_r"])


@pytest.mark.parametrize("task", ["match", "classify"])
def test_the_test_split_has_no_part_in_the_model(tmp_path, finished, task):
    root, before = new_project(tmp_path, task), finished[task]
    for number, (path, row) in enumerate(manifest(before).items()):
        if row["split"] == "test":
            photo(root / "photos" / path, 1000 + number)
    build(root)
    assert same_weights(stored(root)["weights"], stored(before)["weights"])
    assert stored(root)["calibration"] == stored(before)["calibration"]
    assert metrics(root)["test"] != metrics(before)["test"]
