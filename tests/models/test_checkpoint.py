import shutil

import numpy as np
import pytest
import torch
from support import build, cached_features, new_project, snapshots, stored

import pipeline_alex
from pipeline_alex import PipelineError
from pipeline_alex.models.tower import Tower


@pytest.fixture(scope="module")
def frozen(tmp_path_factory, encoders):
    train = {"views": [{"model": encoders["resnet"]}], "freeze": True, "embedding": 8}
    build(root := new_project(tmp_path_factory.mktemp("frozen"), train=train), "train")
    return root


@pytest.fixture
def root(frozen, tmp_path):
    return shutil.copytree(frozen, tmp_path / "copy")


def test_frozen_weights_are_stored_once_for_all_snapshots_and_experiments(root):
    model, (shared,) = root / "results/train/model.pt", root.glob("results/train/frozen-*")
    assert all(path.stat().st_size < model.stat().st_size / 5 for path in snapshots(root))
    before = shared.read_bytes()
    build(root, "train", train={"lr": 0.01})
    assert shared.read_bytes() == before


def test_a_frozen_snapshot_opens_beside_its_run_and_the_model_anywhere(root, tmp_path):
    def embedding(path):
        return pipeline_alex.load(path).embed(root / "photos/label0/0.png")

    best = next(
        p for p in snapshots(root) if stored(p)["training"]["epoch"] == stored(root)["epoch"]
    )
    with pytest.raises(PipelineError, match=r"only the head of a frozen run. Put that run's"):
        embedding(shutil.copy(best, tmp_path))
    next(root.glob("results/train/frozen-*")).unlink()
    alone = shutil.copy(root / "results/train/model.pt", tmp_path / "alone.pt")
    np.testing.assert_array_equal(embedding(best), embedding(alone))


@pytest.mark.parametrize("damage", ["renamed", "changed"])
def test_a_model_that_a_new_library_cannot_rebuild_names_the_old_one(root, damage):
    model = stored(root)
    model["provenance"]["versions"]["timm"] = "0.0.1"
    name = next(name for name in model["weights"] if name.endswith("model.conv1.0.weight"))
    if damage == "renamed":
        model["weights"][name + "s"] = model["weights"].pop(name)
    else:
        model["weights"][name] *= -1
    torch.save(model, root / "other.pt")
    with pytest.raises(PipelineError, match=r"cannot be rebuilt.*saved with: timm==0.0.1"):
        pipeline_alex.load(root / "other.pt")


def test_a_model_keeps_its_shape_when_new_models_get_another(tmp_path, encoders, monkeypatch):
    train = {"views": [{"model": encoders["resnet"], "layer": 0}], "epochs": 0}
    build(root := new_project(tmp_path, train=train), "train")
    path, image = root / "results/train/model.pt", root / "photos/label0/0.png"
    before = pipeline_alex.load(path).embed(image)
    monkeypatch.setattr("pipeline_alex.probe.networks.COARSE_MAP_VALUES", 64)
    np.testing.assert_array_equal(pipeline_alex.load(path).embed(image), before)
    build(root, "train", fresh=True)
    assert stored(root)["spec"]["towers"][0]["grid_numbers"] == 64


def test_snapshots_whose_frozen_weights_are_missing_are_kept(root, said):
    before = [path.name for path in snapshots(root)]
    for path in (*root.glob("results/train/frozen-*"), root / "results/train/model.pt"):
        path.unlink()
    build(root, "train")
    assert any("cannot carry on from its snapshots" in line for line in said)
    assert sorted(path.name for path in root.glob("results/archive/*/snapshots/*")) == before


def test_features_are_computed_again_once_the_code_gives_others(root, monkeypatch):
    build(root, "train", fresh=True)
    before = cached_features()
    build(root, "train", fresh=True)
    assert cached_features() == before
    normalised = Tower.normalised
    monkeypatch.setattr(Tower, "normalised", lambda *given: 1.01 * normalised(*given))
    build(root, "train", fresh=True)
    assert len(cached_features()) == 2 * len(before)
