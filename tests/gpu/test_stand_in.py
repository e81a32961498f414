"""The product on a stand-in GPU, against the same on the CPU."""

import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import torch
from stand_in_gpu import DEVICE, BrokenRule, StandInGpu
from support import (
    build,
    clear_feature_cache,
    configure,
    history,
    metrics,
    model_of,
    new_project,
    photo,
    same_weights,
    stored,
    table,
    write_flat,
    write_hard_images,
)

import pipeline_alex
from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.engine.runner import make_job
from pipeline_alex.errors import Interrupted
from pipeline_alex.models import features
from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe.networks import NetworkFactory
from pipeline_alex.serving.live import Live
from pipeline_alex.stages import train as train_stage
from pipeline_alex.training import learner
from pipeline_alex.training.learner import Learner
from pipeline_alex.training.start import feature_cache
from pipeline_alex.web.guards import Access
from pipeline_alex.web.serve import serve_app
from pipeline_alex.workspace import Project

CPU, AUTO = {"device": "cpu"}, {"device": "auto"}


@pytest.fixture
def gpu():
    with StandInGpu().plugged_in() as found:
        yield found
    assert found.calls


def test_the_stand_in_enforces_a_devices_rules(gpu):
    layer, on_host = torch.nn.Linear(2, 2).to(DEVICE), torch.ones(2)
    layer(on_host.to(DEVICE)).sum().backward()
    assert (layer.weight.grad.device, gpu.waits) == (DEVICE, [])
    for mistake in (lambda: layer(on_host), layer.bias.detach().numpy, layer.bias.double):
        with pytest.raises(BrokenRule):
            mistake()
    assert layer.bias.grad.cpu().numpy().tolist() == [1, 1]
    assert gpu.waits


@pytest.fixture
def initialised(cli, encoders, tmp_path):
    """Two projects with what `init` writes for a GPU, but tiny: one for the CPU, and one not."""

    def make(task, *settings):
        train = {"device": "cuda", "candidates": [encoders["resnet"], encoders["dino"]]}
        train |= {"budget": 1, "epochs": 2, "threads": 1, "precision": "float32"}
        settings = (f"train={json.dumps(train)}", "pack.size=[32, 32]", *settings)
        sets = [word for setting in settings for word in ("--set", setting)]
        cli("init", "gpu", "--images", tmp_path / "photos", "--task", task, *sets)
        root = configure(tmp_path / "gpu", train=AUTO, evaluate={"resamples": 100, "examples": 1})
        build(root, "mean")
        return configure(shutil.copytree(root, tmp_path / "cpu"), train=CPU), root

    return make


def stop_once(monkeypatch):
    learn = Learner.learn

    def learn_and_stop(*arguments):
        monkeypatch.setattr(Learner, "learn", learn)
        os.kill(os.getpid(), signal.SIGTERM)
        return learn(*arguments)

    monkeypatch.setattr(Learner, "learn", learn_and_stop)


def assert_same_proposals(first, second):
    first, second = (
        {row["path"]: row["label"] for row in table(root / "results/propose/proposals.csv")}
        for root in (first, second)
    )
    assert first == second


@pytest.mark.parametrize("task", ["match", "classify", "tag"])
@pytest.mark.slow
def test_each_task_is_chosen_fitted_tuned_resumed_and_scored_as_on_the_cpu(
    initialised, tmp_path, monkeypatch, said, task
):
    photos, settings = write_hard_images(tmp_path / "photos", task), []
    if task == "tag":
        rows = (f"label{n}/{i}.png,c{n % 3},k{n // 3}\n" for n, i in np.ndindex(12, 20))
        (photos / "tags.csv").write_text("path,colour,kind\n" + "".join(rows))
        settings = ["index.columns={label: [colour, kind]}"]
    on_cpu, root = initialised(task, *settings)
    build(on_cpu), build(on_cpu, "propose")
    with StandInGpu().plugged_in():
        stop_once(monkeypatch)
        with pytest.raises(Interrupted):
            build(root)
        assert build(root) + build(root, "propose") == ["train", "evaluate", "propose"]
    assert {"train: on mps in float32", "train: carrying on after epoch 0, step 1"} <= set(said)
    assert not Project.open(root).config.train.freeze
    assert len(stored(root)["choice"]["tried"]) > 1
    assert stored(root)["choice"]["views"] == stored(on_cpu)["choice"]["views"]
    for column in ("train_loss", "val_loss"):
        found, expected = ([float(row[column]) for row in history(r)[1:]] for r in (root, on_cpu))
        assert found == pytest.approx(expected, rel=0.01, abs=1e-4)
    for split in ("val", "test"):
        assert metrics(root)[split] == pytest.approx(metrics(on_cpu)[split], abs=1e-3)
    assert_same_proposals(root, on_cpu)


def test_the_start_with_no_labels_proposes_what_the_cpu_does(initialised, tmp_path):
    write_flat(tmp_path / "photos", 20, 3, studio=0.5)
    on_cpu, root = initialised("match")
    build(on_cpu, "propose")
    with StandInGpu().plugged_in() as gpu:
        build(root), build(root, "propose")
    assert gpu.calls
    assert len(table(root / "results/propose/proposals.csv")) == 60
    assert_same_proposals(root, on_cpu)


@pytest.fixture
def frozen(tmp_path, encoders):
    train = {"model": encoders["resnet"], "budget": 1, "freeze": True, "epochs": 1} | AUTO
    return new_project(tmp_path / "frozen", pack={"size": [32, 32]}, train=train)


@pytest.mark.slow
def test_jobs_encode_all_that_training_needs_for_the_same_model(frozen, gpu, encoded):
    build(frozen, "train")
    alone = stored(frozen)["weights"]
    shutil.rmtree(frozen / "results/train")
    clear_feature_cache()
    job = make_job(make_plan(Project.open(configure(frozen, train={"jobs": 2}))), "train", 1)
    train_stage.choose(job)
    for path in features.FeatureStore().folder.glob("*.npy"):
        path.unlink()  # on so few images, choosing has met them all
    for part in range(2):
        train_stage.encode_part(job, part)
    encoded.clear()
    build(frozen, "train")
    assert encoded == []
    assert same_weights(stored(frozen)["weights"], alone)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_features_in_many_groups_and_partly_stored_equal_plain_forward_passes(
    frozen, encoders, monkeypatch, encoded, device
):
    monkeypatch.setattr("pipeline_alex.models.encode._MAX_CHUNK", 2)
    monkeypatch.setattr(features, "_BLOCK_IMAGES", 3)
    build(frozen, "mean", train={"device": device})
    project, data = Project.open(frozen), Packed(frozen / "results/pack")
    views = [FeatureSource(model=encoders["resnet"], layer=n) for n in (None, 2)]
    network = (
        NetworkFactory(project, data)
        .network([*views, FeatureSource(model=encoders["dino"])])
        .eval()
    )
    test = data["test"]
    with torch.no_grad():
        expected = network.features(torch.from_numpy(test.take(range(len(test)))))
    with StandInGpu().plugged_in():
        cache = feature_cache(project)
        cache.hardware.place(network)
        list(cache.features_of_rows(network, test, range(0, len(test), 3)))
        for _ in range(2):
            blocks = feature_cache(project).features(network, test)
            torch.testing.assert_close(torch.cat([torch.cat(b, 1) for b in blocks]), expected)
        assert sum(encoded) == len(network.towers) * len(test)


def test_assign_and_a_server_that_is_being_updated_answer_as_the_cpu_does(
    frozen, gpu, served, cli, tmp_path, monkeypatch
):
    build(frozen, "train")
    paths = [photo(tmp_path / f"new/{item}.png", item, 77) for item in range(8)]
    on_cpu = pipeline_alex.load(model_of(frozen), device="cpu")
    labels = [found.label for found in pipeline_alex.Catalogue(on_cpu, frozen).assign(paths)]
    monkeypatch.chdir(frozen)
    calls = gpu.calls
    cli("assign", tmp_path / "new", "--out", tmp_path / "filed.csv")
    assert gpu.calls > calls
    assert [row["label"] for row in table(tmp_path / "filed.csv")] == labels

    live, updated = Live(lambda: pipeline_alex.load(model_of(frozen)), frozen), threading.Event()
    address = served(serve_app(live, Access()))

    def ask_until_updated(path):
        while True:
            reply = requests.post(f"{address}/embed", files={"image": path.read_bytes()})
            reply.raise_for_status()
            if updated.is_set():
                return reply.json()["embedding"]

    with ThreadPoolExecutor(2) as clients:
        rows, before = clients.map(ask_until_updated, paths[:2]), live.now
        try:
            for number in range(30):
                photo(frozen / f"photos/added/{number}.png", 99, number)
            live.poll()
            os.replace(shutil.copy(model_of(frozen), tmp_path), model_of(frozen))
            live.poll()
        finally:
            updated.set()
        np.testing.assert_allclose(list(rows), on_cpu.embed(paths[:2]), atol=1e-4)
    assert live.problems == {}
    assert live.now.model is not before.model
    assert len(live.now.catalogue) == 102


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    roots = {
        task: new_project(tmp_path_factory.mktemp(task), task, pack={"size": [72, 72]})
        for task in ("match", "classify")
    }
    for root in roots.values():
        build(root, "mean")
    return roots


class Stepped(Exception):
    pass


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
def test_a_step_stays_on_the_device_and_never_waits_for_it(
    packed, encoders, gpu, monkeypatch, tmp_path, task, model, loss, augment, resident
):
    learn, feed = Learner.learn, learner.PixelFeed

    def one_step(*arguments):
        gpu.waits.clear()
        assert (learn(*arguments).device, gpu.waits) == (DEVICE, [])
        raise Stepped

    monkeypatch.setattr(Learner, "learn", one_step)
    monkeypatch.setattr(learner, "PixelFeed", lambda *arguments: feed(*arguments, resident))
    views = [{"model": encoders[model], "layer": 2, "grey": True}] if model in encoders else None
    train = {"model": encoders.get(model, model), "views": views, "loss": loss, "augment": augment}
    train |= {"fit": False, "average": 0.9, "batch_size": 4} | AUTO
    with pytest.raises(Stepped):
        build(shutil.copytree(packed[task], tmp_path / "project"), "train", train=train)
