import shutil

import numpy as np
import pytest
from support import (
    build,
    configure,
    model_of,
    new_project,
    photo,
    same_weights,
    snapshots,
    stored,
)

import pipeline_alex
from pipeline_alex import PipelineError
from pipeline_alex.training.archive import prune_snapshots


def embedding(model, root):
    return pipeline_alex.load(model).embed(root / "photos/label0/0.png")


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def archived(root):
    return sorted(root.glob("results/archive/*/model.pt"))


@pytest.fixture(scope="module")
def weeks(tmp_path_factory, encoders):
    """A frozen model trained five times as its data grew, and a copy of each."""
    train = {"views": [{"model": encoders["resnet"]}], "freeze": True, "embedding": 8}
    root = new_project(tmp_path_factory.mktemp("weeks") / "project", train=train)
    for week in range(5):
        photo(root / f"photos/label0/week{week}.png", 0, 50 + week)
        build(root, "train")
        shutil.copy(model_of(root), root / f"week{week}.pt")
    return root


@pytest.fixture
def root(weeks, tmp_path):
    return shutil.copytree(weeks, tmp_path / "copy")


def test_every_model_is_kept_and_frozen_weights_are_stored_once(root):
    assert len(archived(root)) == 4
    for week, model in enumerate(archived(root)):
        np.testing.assert_array_equal(
            embedding(model, root), embedding(root / f"week{week}.pt", root)
        )
        embedding(max(model.parent.glob("snapshots/*")), root)
    whole = model_of(root).stat().st_size
    assert size_of(root / "results/archive/frozen-weights") < 1.2 * whole
    assert size_of(root / "results/archive") < 3 * whole  # 8 times, with nothing shared


def test_the_oldest_run_comes_back_whole_and_another_starts_from_an_archived_one(root, said):
    for week in range(1, 5):
        (root / f"photos/label0/week{week}.png").unlink()
    build(configure(root, pack={"max_bad": 0.1}), "train")
    assert "train: carrying on after epoch 2, step 0" in said
    assert same_weights(stored(root)["weights"], stored(root / "week0.pt")["weights"])
    assert "shared" not in stored(next(root.glob("results/train/frozen-*")))
    build(root, "train", train={"start_from": str(archived(root)[0]), "epochs": 0})
    assert same_weights(stored(root)["weights"], stored(root / "week1.pt")["weights"])


def test_a_copy_of_an_archived_model_opens_and_an_export_needs_nothing(cli, project, encoders):
    train = {"views": [{"model": encoders["resnet"]}], "epochs": 0}
    build(project, "train", train=train)
    expected = embedding(model_of(project), project)
    build(project, "train", fresh=True)
    copy = shutil.copy(archived(project)[-1], "copy.pt")
    np.testing.assert_array_equal(embedding(copy, project), expected)
    cli("export", "model", "--model", copy, "--out", "whole.pt")
    shutil.rmtree(project / "results")
    np.testing.assert_array_equal(embedding("whole.pt", project), expected)
    with pytest.raises(PipelineError, match=r"archived model.*export model"):
        pipeline_alex.load(copy)


def test_more_epochs_keep_the_model_that_they_replace(project):
    build(project, "train", train={"device": "auto"})
    assert archived(project) == []
    before = model_of(project).read_bytes()
    build(project, "train", train={"epochs": 3})
    assert [path.read_bytes() for path in archived(project)] == [before]
    assert "epoch0003" in snapshots(project)[-1].name


def test_only_the_earlier_snapshots_of_older_runs_are_pruned(tmp_path):
    runs = [tmp_path / f"20260101-120000-{number:09}" for number in range(5)] + [tmp_path / "0-own"]
    for run in runs:
        (run / "snapshots").mkdir(parents=True)
        for name in ("model.pt", *(f"snapshots/epoch{n}-step0-key.pt" for n in (8, 9, 10))):
            (run / name).touch()
    prune_snapshots(tmp_path, runs[1] / "snapshots/epoch8-step0-key.pt")
    assert [len(list(run.rglob("*.pt"))) for run in runs] == [2, 3, 4, 4, 4, 4]
    assert all((run / "snapshots/epoch10-step0-key.pt").exists() for run in runs)
