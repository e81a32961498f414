"""pytest -m gpu tests/gpu. These need neither engine, nor a network."""

import numpy as np
import pytest
import torch
from support import (
    assert_learnt,
    build,
    hard_project,
    history,
    last_weights,
    metrics,
    new_project,
    same_weights,
    stored,
    train_on_two_nodes,
)

import pipeline_alex
from pipeline_alex.errors import PipelineError
from pipeline_alex.training.cuda_graph import CudaGraphStep
from pipeline_alex.training.distributed.ddp import DataParallel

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


MODELS = ["convnet", "bn_inception", "resnet", "dino"]


@pytest.mark.parametrize("model", MODELS)
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, encoders, model):
    train = CUDA | {"model": encoders.get(model, model), "average": 0.9}
    build(whole := new_project(tmp_path / "whole", train=train), "train")
    build(parts := new_project(tmp_path / "parts", train=train | {"epochs": 2}), "train")
    build(parts, "train", train={"epochs": 4})
    assert same_weights(last_weights(parts), last_weights(whole))


@pytest.mark.parametrize("model", MODELS)
def test_replayed_steps_equal_plain_ones(tmp_path, monkeypatch, encoders, model):
    train, replays = CUDA | {"model": encoders.get(model, model)}, []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    build(replayed := new_project(tmp_path / "replayed", train=train), "train")
    assert replays
    monkeypatch.setattr("pipeline_alex.training.learner.CudaGraphStep", lambda step, *_: step)
    build(plain := new_project(tmp_path / "plain", train=train), "train")
    assert same_weights(last_weights(replayed), last_weights(plain))


def test_features_that_are_fed_ahead_equal_the_cpus(tmp_path, monkeypatch, encoders):
    monkeypatch.setattr("pipeline_alex.models.encode._MAX_CUDA_CHUNK", 4)
    monkeypatch.setattr("pipeline_alex.models.features._BLOCK_IMAGES", 8)
    train = {"model": "auto", "candidates": list(encoders.values()), "budget": 1, "epochs": 0}
    scores = []
    for device in ("cuda", "cpu"):
        settings = train | {"device": device, "precision": "float32"}
        root = hard_project(tmp_path / device, pack={"size": [32, 32]}, train=settings)
        build(root)
        scores.append(metrics(root)["test"])
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_a_step_that_waits_for_a_value_is_not_replayed():
    layer = torch.nn.Linear(1, 1).cuda()

    def step(tensors):
        return layer(tensors["x"]).detach() * 0 + tensors["x"].item()

    replay = CudaGraphStep(step, layer, {"x": torch.ones(1).cuda()})
    assert replay({"x": torch.full((1,), 7.0).cuda()}).item() == 7


def test_the_data_parallel_step_runs_over_nccl(tmp_path, monkeypatch):
    """With a team of one, which is all that a single GPU allows."""

    def data_parallel(_, group):
        group.join()
        return DataParallel(group)

    train = CUDA | {"accumulate": 2}
    build(plain := new_project(tmp_path / "plain", train=train), "train")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setattr("pipeline_alex.training.trainer.make_strategy", data_parallel)
    build(wrapped := new_project(tmp_path / "wrapped", train=train), "train")
    torch.distributed.destroy_process_group()
    assert stored(wrapped)["seconds"]["synchronising"] > 0
    torch.testing.assert_close(last_weights(wrapped), last_weights(plain))


def test_two_elastic_workers_share_a_gpu(tmp_path):
    train = {"device": "cuda", "strategy": "eamsgd", "tau": 2, "optimizer": "sgd", "lr": 0.02}
    root = hard_project(tmp_path, "classify", train=train | {"epochs": 20})
    assert "2 workers under eamsgd" in train_on_two_nodes(root)
    assert float(history(root)[-1]["val_score"]) > 0.7


def test_running_out_of_memory_names_the_setting(tmp_path):
    train = CUDA | {"model": "bn_inception", "batch_size": 4096, "epoch_size": 4096}
    torch.cuda.set_per_process_memory_fraction((1 << 29) / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(PipelineError, match=r"Lower train\.batch_size"):
            build(new_project(tmp_path, train=train), "train")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_more_workers_than_gpus_is_refused(tmp_path):
    train = CUDA | {"workers": torch.cuda.device_count() + 1, "batch_size": 64}
    with pytest.raises(PipelineError, match=r"Lower train\.workers"):
        build(new_project(tmp_path, train=train), "train")


@pytest.mark.parametrize(
    "train", [{"compile": True}, {"workers": 2}, {"workers": 2, "strategy": "eamsgd", "tau": 2}]
)
def test_compiling_and_several_gpus(tmp_path, train):
    if torch.cuda.device_count() < train.get("workers", 1):
        pytest.skip("needs two GPUs")
    build(root := hard_project(tmp_path, train={"device": "cuda", "epochs": 20} | train))
    assert_learnt(root)
