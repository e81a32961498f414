"""Real worker processes."""

import ipaddress
import signal

import numpy as np
import psutil
import pytest
import torch
from support import (
    assert_learnt,
    build,
    configure,
    curves,
    event_folders,
    hard_project,
    history,
    last_weights,
    metrics,
    new_project,
    shell,
    snapshots,
    start,
    stored,
    train_on_two_nodes,
    wait_for,
    work_of,
)

pytestmark = pytest.mark.slow
# No batch norm or dropout, and batches and splits that three does not divide.
PLAIN = {
    "model": "convnet",
    "precision": "float32",  # auto takes bfloat16 on some CPUs, and the tolerances are float32's
    "dropout": 0,
    "optimizer": "sgd",
    "lr": 0.002,
    "batch_size": 10,
    "augment": {"pad": 2, "colour": 0.3},
}
SLOW_WORKER = """
import pathlib, time, torch
class Encoder(torch.nn.Conv2d):
    def forward(self, images):
        if self.training and torch.distributed.is_initialized():
            rank = torch.distributed.get_rank()
            with open(f"steps.{rank}", "a") as steps:
                steps.write(".")
            if rank == 1 and pathlib.Path("fail").exists():
                raise ValueError("the cable came loose")
            time.sleep(0.5 if rank == 1 and pathlib.Path("slow").exists() else 0.002)
        return super().forward(images)
def build():
    return Encoder(3, 4, 4, 4)
"""


def own_encoder_project(root, **train):
    new_project(
        root, "classify", train={"model": "mine:build", "fit": False, "optimizer": "sgd"} | train
    )
    (root / "mine.py").write_text(SLOW_WORKER)
    return root


def workers_of(process):
    return [p for p in psutil.Process(process.pid).children() if "worker" in " ".join(p.cmdline())]


@pytest.mark.parametrize(
    ("task", "loss", "counts"),
    [("match", "contrastive", (2, 3)), ("match", "rolled", (3,)), ("classify", "nll", (3,))],
)
def test_many_workers_equal_one(tmp_path, task, loss, counts):
    train = PLAIN | {"loss": loss, "accumulate": 2 if loss == "rolled" else 1}
    build(one := new_project(tmp_path / "1", task, train=train))
    for count in counts:
        build(many := new_project(tmp_path / str(count), task, train=train | {"workers": count}))
        torch.testing.assert_close(last_weights(many), last_weights(one), atol=1e-5, rtol=1e-4)
        assert [row["val_score"] for row in history(many)] == [
            row["val_score"] for row in history(one)
        ]
        assert metrics(many)["test"] == pytest.approx(metrics(one)["test"], abs=1e-3)
        assert stored(many)["seconds"]["synchronising"] > 0
        [events] = event_folders(many)
        for tag in ("train/loss", "val/loss"):
            expected = curves(event_folders(one)[0])[tag]
            np.testing.assert_allclose(curves(events)[tag], expected, atol=1e-3)


def test_a_snapshot_resumes_on_another_worker_count_and_under_torchrun_on_two_nodes(tmp_path):
    build(one := new_project(tmp_path / "one", train=PLAIN | {"epochs": 3}), "train")
    build(root := new_project(tmp_path / "nodes", train=PLAIN | {"epochs": 1}), "train")
    configure(root, train={"epochs": 3, "workers": 2})
    for expected in ("carrying on after epoch 1", "train is up to date"):
        assert expected in train_on_two_nodes(root)
    assert "2 workers under ddp" in (root / "logs/train.log").read_text()
    torch.testing.assert_close(last_weights(root), last_weights(one), atol=1e-5, rtol=1e-4)


def test_a_frozen_encoder_is_tuned_by_several_workers(tmp_path, encoders):
    train = {"model": encoders["resnet"], "freeze": True, "workers": 2}
    build(root := new_project(tmp_path, pack={"size": [32, 32]}, train=train), "train")
    assert [row["epoch"] for row in history(root)] == ["0", "1", "2"]
    assert not last_weights(root)["head.weight"].equal(
        stored(snapshots(root)[0])["weights"]["head.weight"]
    )


def test_a_slow_worker_holds_nobody_up(tmp_path):
    root = own_encoder_project(
        tmp_path, strategy="easgd", workers=3, epoch_size=1600, epochs=1, tau=2, lr=0.01
    )
    (root / "slow").touch()
    shell(root, "pipeline-alex train")
    steps = [len((root / f"steps.{rank}").read_text()) for rank in range(3)]
    assert sum(steps) == 200
    assert steps[1] < min(steps[0], steps[2]) / 3


@pytest.mark.parametrize("strategy", ["easgd", "eamsgd"])
def test_the_centre_learns_from_its_elastic_workers(tmp_path, strategy):
    train = {"strategy": strategy, "workers": 2, "tau": 2, "optimizer": "sgd", "epochs": 20}
    rate = {"easgd": 0.2, "eamsgd": 0.02}[strategy]
    build(hard_project(tmp_path, "classify", train=train | {"lr": rate}))
    assert_learnt(tmp_path)


@pytest.mark.parametrize("strategy", ["ddp", "eamsgd"])
def test_workers_stop_on_request_die_together_and_leave_a_snapshot(tmp_path, strategy):
    root = own_encoder_project(tmp_path, strategy=strategy, workers=2, epochs=999, epoch_size=800)

    def running():
        before = snapshots(root)
        process = start(root, "pipeline-alex train")
        wait_for(lambda: snapshots(root) != before, process)
        return process, workers_of(process)

    process, workers = running()
    listening = [c for w in workers for c in w.net_connections() if c.status == "LISTEN"]
    assert listening
    assert all(ipaddress.ip_address(c.laddr.ip).is_loopback for c in listening)
    process.send_signal(signal.SIGTERM)
    assert "with a snapshot" in process.communicate(timeout=60)[0]

    process, workers = running()
    workers[1].kill()
    output = process.communicate(timeout=60)[0]
    assert "carrying on after epoch" in output
    assert "error: worker 1 was killed by SIGKILL" in output
    assert not any(worker.is_running() for worker in workers)

    (root / "fail").touch()
    output = start(root, "pipeline-alex train").communicate(timeout=200)[0]
    assert "error: worker 1: ValueError: the cable came loose" in output
    assert "Connection" not in output
    assert stored(snapshots(root)[-1])["training"]["epoch"] >= 1


def test_two_projects_train_side_by_side_one_under_each_engine(tmp_path, finished):
    runs = {}
    for name, command in (("a", "snakemake --cores 8 train"), ("b", "dvc repro train")):
        strategy, images = "ddp" if name == "a" else "eamsgd", finished["match"] / "photos"
        train = f"'train={{model: convnet, epochs: 3, workers: 2, strategy: {strategy}}}'"
        shell(tmp_path, f"pipeline-alex init {name} --images {images} --task match --set {train}")
        runs[tmp_path / name] = command
    processes = {root: start(root, command) for root, command in runs.items()}
    for root, process in processes.items():
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
        assert "2 workers under" in output
        assert work_of(root, lambda root=root: shell(root, "pipeline-alex train")) == []


@pytest.mark.slow
def test_the_process_that_supervises_workers_opens_no_gpu(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("pipeline_alex.training.launch.device_count", lambda: 2)
    monkeypatch.setattr("pipeline_alex.training.start.find_hardware", None)
    assert build(project, "train", train={"workers": 2, "device": "auto", "lr": 0.01}) == ["train"]
