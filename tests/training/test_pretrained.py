import shutil

import numpy as np
import pytest
import torch
from support import (
    assert_learnt,
    build,
    clear_feature_cache,
    hard_project,
    history,
    last_weights,
    metrics,
    new_project,
    same_weights,
    snapshots,
    stored,
)

import pipeline_alex
from pipeline_alex import PipelineError

SIZE = {"size": [32, 28]}


@pytest.mark.parametrize("task", ["match", "classify"])
@pytest.mark.slow
def test_auto_chooses_fits_and_never_ends_worse_on_val(tmp_path, encoders, encoded, task):
    train = {"model": "auto", "candidates": list(encoders.values()), "freeze": True, "lr": 10.0}
    build(root := hard_project(tmp_path, task, pack=SIZE, train=train | {"epochs": 2}))
    choice, rows = stored(root)["choice"], history(root)
    assert [row["epoch"] for row in rows] == ["0", "1", "2"]
    assert len(choice["tried"]) >= 4
    assert sum(row["chosen"] for row in choice["tried"]) == 1
    score = metrics(root)["val"]["map_at_r" if task == "match" else "top1"]
    assert score >= float(rows[0]["val_score"])
    assert_learnt(root)
    assert "What was compared" in (root / "results/evaluate/report.html").read_text()

    fitted = stored(snapshots(root)[0])["weights"]
    encoded.clear()
    build(root, train={"lr": 1e-4, "views": choice["views"]})
    assert stored(root)["choice"]["tried"] == []
    assert same_weights(stored(snapshots(root)[0])["weights"], fitted)
    assert sum(encoded) < 5  # only a changed copy that the new head frames otherwise
    tuned = last_weights(root)
    clear_feature_cache()
    build(root, "train", fresh=True)
    assert same_weights(last_weights(root), tuned)


@pytest.mark.parametrize("name", ["dino", "resnet"])
def test_a_fit_is_fine_tuned_and_the_model_opens_without_its_source(tmp_path, encoders, name):
    source = shutil.copytree(encoders[name], tmp_path / "encoder")
    views = [{"model": "encoder", "layer": 2, "grey": True}]
    build(root := new_project(tmp_path, pack=SIZE, train={"views": views, "epochs": 0}))
    fitted = stored(root)["weights"]
    build(root, train={"epochs": 1})
    changed = [key for key, weight in last_weights(root).items() if not weight.equal(fitted[key])]
    assert any(key.startswith("towers") for key in changed)
    assert not any("running_" in key or key.startswith("projection") for key in changed)
    assert not any("position_embeddings" in key for key in changed)  # they are resized
    shutil.rmtree(source)
    assert np.isfinite(
        pipeline_alex.load(snapshots(root)[-1]).embed(root / "photos/label0/0.png")
    ).all()


def test_position_embeddings_are_tuned_at_their_own_size(tmp_path, encoders):
    train = {"model": encoders["dino"], "fit": False}
    build(root := new_project(tmp_path, pack={"size": [28, 28]}, train=train), "train")
    name = "towers.0.encoder.model.embeddings.position_embeddings"
    assert not last_weights(root)[name].equal(stored(snapshots(root)[0])["weights"][name])


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("vit", {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 3}),
        ("resnet", {"hidden_sizes": [32, 32, 32, 32], "depths": [1, 1, 1, 1]}),
        ("swin", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}),
    ],
)
def test_other_hugging_face_families_are_fitted(tmp_path, family, shape):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **shape)
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "encoder")
    train = {"model": "encoder", "epochs": 0}
    build(root := hard_project(tmp_path, "classify", pack=SIZE, train=train))
    found = metrics(root)
    assert found["val"]["top1"] == float(history(root)[0]["val_score"])
    assert found["test"]["top1"] > 0.5 > found["test_baselines"]["raw_pixels"]["top1"]


@pytest.mark.parametrize("model", ["resnet10t", "test_vit"])
def test_any_timm_model_trains_from_scratch(tmp_path, model):
    train = {"model": model, "pretrained": False, "epochs": 3}
    build(root := new_project(tmp_path, "classify", pack=SIZE, train=train))
    assert float(history(root)[-1]["train_loss"]) < float(history(root)[0]["train_loss"])


def test_a_users_own_encoder_trains_and_is_imported_only_when_trusted(project, monkeypatch):
    code = "from torch import nn\ndef build():\n    return nn.Conv2d(3, 4, 4, 4)\n"
    (project / "my_encoder.py").write_text(code)
    monkeypatch.syspath_prepend(project)
    build(project, train={"model": "my_encoder:build"})
    with pytest.raises(PipelineError, match="--trust my_encoder:build"):
        pipeline_alex.load(project / "results/train/model.pt")
    assert (
        pipeline_alex.load(project / "results/train/model.pt", trust=["my_encoder:build"]).task
        == "match"
    )
    (project / "my_encoder.py").write_text(code + "# edited\n")
    assert build(project) == ["train", "evaluate"]
