"""pytest -m gpu tests/gpu. These need neither engine, nor a network."""

import numpy as np
import pytest
import torch
from support import build, history, last_weights, metrics, new_project, same_weights

import pipeline_alex

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
CUDA = {"device": "cuda", "epochs": 4, "augment": {"pad": 1, "colour": 0.1}}


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize(
    ("task", "model"),
    [("match", "convnet"), ("classify", "speedrun"), ("classify", "bn_inception")],
)
def test_a_model_learns_on_the_gpu_and_answers_alike_on_the_cpu(
    tmp_path, monkeypatch, task, model, resident
):
    if not resident:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (0, 0))
    build(root := new_project(tmp_path, task, train=CUDA | {"model": model}))
    assert float(history(root)[-1]["train_loss"]) < float(history(root)[0]["train_loss"])
    paths, file = sorted(root.glob("photos/label0/*")), root / "results/train/model.pt"
    rows = (pipeline_alex.load(file, device=device).embed(paths) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(*rows, atol=0.01)


def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path):
    build(whole := new_project(tmp_path / "whole", train=CUDA), "train")
    build(parts := new_project(tmp_path / "parts", train=CUDA | {"epochs": 2}), "train")
    build(parts, "train", train={"epochs": 4})
    assert same_weights(last_weights(parts), last_weights(whole))


@pytest.mark.parametrize(
    "train", [{"compile": True}, {"workers": 2}, {"workers": 2, "strategy": "eamsgd", "tau": 2}]
)
def test_compiling_and_several_gpus(tmp_path, train):
    if torch.cuda.device_count() < train.get("workers", 1):
        pytest.skip("needs two GPUs")
    build(root := new_project(tmp_path, train=CUDA | train))
    assert metrics(root)["test"]["recall_at_1"] > 0.8
