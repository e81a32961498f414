import shutil

import numpy as np
import pytest
from support import build, contents, curves, event_folders, history, new_project, stored

from pipeline_alex import PipelineError
from pipeline_alex.training.trainer import Trainer

TRAIN = {"model": "linear", "epochs": 4, "batch_size": 2, "snapshot_every": 2}
TAGS = {"train_loss": "train/loss", "lr": "train/lr", "val_score": "val/score"}


def assert_charts_the_history(root, folder):
    for column, tag in TAGS.items():
        expected = [(int(row["epoch"]), float(row[column])) for row in history(root) if row[column]]
        np.testing.assert_allclose(curves(folder)[tag], expected, rtol=1e-6)


def test_a_run_that_was_killed_past_its_snapshot_has_the_curves_of_a_whole_one(
    tmp_path, monkeypatch
):
    build(whole := new_project(tmp_path / "whole", "classify", train=TRAIN), "train")
    record_epoch = Trainer.record_epoch

    def dying(self, row):
        record_epoch(self, row)
        if self.state.epoch == 3:
            raise PipelineError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "record_epoch", dying)
        with pytest.raises(PipelineError, match="killed"):
            build(broken := new_project(tmp_path / "broken", "classify", train=TRAIN), "train")
    [cut] = event_folders(broken)
    assert [step for step, _ in curves(cut)["val/score"]] == [1, 2, 3]
    [file] = cut.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    build(broken, "train")
    [resumed], [expected] = event_folders(broken), event_folders(whole)
    assert resumed == cut
    assert_charts_the_history(broken, resumed)
    assert curves(resumed)["step/loss"] == curves(expected)["step/loss"]
    assert [step for step, _ in curves(resumed)["step/loss"]][:3] == [10, 20, 30]


def test_other_settings_are_another_run_and_deleted_logs_come_back_from_the_history(project):
    [first] = event_folders(project)
    kept = contents(first)
    build(project, "train", train={"lr": 0.01, "epochs": 1})
    assert (len(event_folders(project)), contents(first)) == (2, kept)
    shutil.rmtree(project / "logs")
    build(project, "train", train={"epochs": 2})
    assert_charts_the_history(project, *event_folders(project))


def test_a_fit_charts_its_candidates_and_its_score(tmp_path, encoders):
    train = {"model": "auto", "candidates": [encoders["resnet"]], "freeze": True, "epochs": 0}
    build(root := new_project(tmp_path, "classify", pack={"size": [28, 28]}, train=train), "train")
    found, tried = curves(*event_folders(root)), stored(root)["choice"]["tried"]
    scores = [score for _, score in found["selection/score"]]
    assert len(scores) > 1
    assert scores == pytest.approx(sorted(candidate["score"] for candidate in tried))
    [chosen] = [
        row for row in found["selection/text_summary"][0][1].splitlines() if "chosen" in row
    ]
    assert all(view in chosen for one in tried if one["chosen"] for view in one["views"])
    assert found["val/score"] == [(0, pytest.approx(float(history(root)[0]["val_score"])))]


def test_training_goes_on_where_no_events_can_be_written(project, said):
    shutil.rmtree(project / "logs/tensorboard")
    (project / "logs/tensorboard").touch()
    assert build(project, "train", fresh=True, train={"epochs": 1}) == ["train"]
    assert sum("cannot write to" in message for message in said) == 1
