"""Tiny data sets and projects, and running the real commands on them."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image

from pipeline_alex.config.loading import merged
from pipeline_alex.engine.runner import bring_up_to_date
from pipeline_alex.models.feature_store import FeatureStore
from pipeline_alex.workspace import Project

REPOSITORY = Path(__file__).parents[1]
STAGES = ["index", "pack", "mean", "labels", "train", "evaluate"]  # up to the report
ALL_STAGES = [*STAGES, "propose"]
WAITS_FOR_PROPOSE = "if propose gives new results"  # why `evaluate` is due after `build` alone
TINY = {
    "index": {"val": 0.2, "test": 0.2},
    "pack": {"size": [16, 16], "batch_size": 16},
    "train": {"model": "convnet", "epochs": 2, "batch_size": 8, "threads": 1, "device": "cpu"},
    "evaluate": {"resamples": 100, "examples": 2},
}
LEARNS = {"epochs": 10, "batch_size": 16, "dropout": 0}  # enough for the hard images


def pixels(label, number=0, size=(24, 24), studio=0):
    """Blocks that the label settles, under weaker blocks of the photo's own.

    `studio` is the share that is one backdrop, by which photos are framed alike.
    """
    backdrop = np.random.default_rng(999).uniform(0, 255, (4, 4, 3))
    shared = np.random.default_rng(label).uniform(0, 160, (4, 4, 3))
    own = np.random.default_rng([label, number, 1]).uniform(0, 95, (4, 4, 3))
    image = Image.fromarray((studio * backdrop + (1 - studio) * (shared + own)).astype(np.uint8))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BICUBIC))


def photo(path, label=0, number=0, size=(24, 24), studio=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(label, number, size, studio)).save(path, None if path.suffix else "PNG")
    return path


def write_images(folder, task="match", labels=None, each=None):
    labels = labels or (24 if task == "match" else 3)
    for label in range(labels):
        for number in range(each or (2 + label % 3 if task == "match" else 21)):
            photo(folder / f"label{label}" / f"{number}.png", label, number)
    return folder


def write_flat(folder, labels, each, studio=0):
    """The name gives the truth away to the tests, and not to the product."""
    for label in range(labels):
        for number in range(each):
            photo(folder / f"{label}x{number}.png", label, number, studio=studio)


def truth_of(path):
    return int(path.rpartition("/")[2].partition("x")[0])


def correct(root, *rows):
    path = root / "config/corrections.csv"
    text = path.read_text() if path.exists() else "action,target,value\n"
    path.write_text(text + "".join(f"{row}\n" for row in rows))


def proposals(root, reason):
    rows = table(root / "results/propose/proposals.csv")
    return [row for row in rows if row["reason"] == reason]


def write_hard_images(folder, task="match"):
    """Only a faint tint tells the label, under strong patches of light that are the photo's own.

    Raw pixels solve `write_images`, so whatever claims that a model has learnt uses these.
    """
    labels, each = (60, 4) if task == "match" else (12, 20)
    for label in range(labels):
        half = np.random.default_rng(label).choice([-1, 1], (8, 2, 1))
        tint = np.hstack([half, half[:, ::-1]]) * (20, 0, -20)
        (folder / f"label{label}").mkdir(parents=True)
        for number in range(each):
            light = np.random.default_rng([label, number, 2]).uniform(20, 235, (4, 4, 1))
            image = Image.fromarray((light.repeat(2, axis=0) + tint).astype(np.uint8))
            image.resize((16, 16), Image.Resampling.NEAREST).save(
                folder / f"label{label}/{number}.png"
            )
    return folder


def hard_project(root, task="match", **changes):
    write_hard_images(root / "photos", task)
    return new_project(root, task, "photos", **merged({"train": LEARNS}, changes))


def assert_learnt(root):
    """The model does well on test, where raw pixels and the untrained encoder fail."""
    found = metrics(root)
    name = "top1" if "top1" in found["test"] else "recall_at_1"
    baselines = {key: scores[name] for key, scores in found["test_baselines"].items()}
    assert max(baselines["raw_pixels"], baselines["untrained_encoder"]) < 0.5, baselines
    assert found["test"][name] > 0.8, found["test"]


def configure(root, **changes):
    path = root / "config" / "config.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    settings = yaml.safe_load(path.read_text()) if path.exists() else TINY
    path.write_text(yaml.safe_dump(merged(settings, changes)))
    return root


def new_project(root, task="match", images=None, **changes):
    if images is None:
        write_images(root / "photos", task)
    return configure(root, images=str(images or "photos"), task=task, **changes)


def cached_features():
    return {path.name: path.read_bytes() for path in FeatureStore().folder.glob("*.npy")}


def clear_feature_cache():
    shutil.rmtree(FeatureStore().folder, ignore_errors=True)


def work_log(root):
    path = root / "logs" / "runs.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def work_of(root, action):
    """The stages that do real work during `action`."""
    before = len(work_log(root))
    action()
    return sorted((line["stage"] for line in work_log(root)[before:]), key=ALL_STAGES.index)


def build(root, stage="evaluate", *, fresh=False, cores=1, **changes):
    if changes:
        configure(root, **changes)
    return work_of(
        root, lambda: bring_up_to_date(Project.open(root), stage, fresh=fresh, cores=cores)
    )


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def manifest(root):
    return {row["path"]: row for row in table(root / "results/pack/manifest.csv")}


def metrics(root):
    return json.loads((root / "results/evaluate/metrics.json").read_text())


def model_of(root):
    return root / "results/train/model.pt"


def history(root):
    return table(root / "results/train/history.csv")


def event_folders(root):
    return sorted(root.glob("logs/tensorboard/*"))


def curves(folder):
    """Each tag's steps and values, as TensorBoard's own reader finds them, with none purged."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    found = {}
    loaders = (LegacyEventFileLoader(str(path)) for path in sorted(folder.iterdir()))
    for event in (event for loader in loaders for event in loader.Load()):
        for value in event.summary.value:
            text = b"".join(value.tensor.string_val).decode()
            found.setdefault(value.tag, []).append((event.step, text or value.simple_value))
    return found


def snapshots(root):
    return sorted((root / "results/train/snapshots").glob("*.pt"))


def stored(path):
    return torch.load(path / "results/train/model.pt" if path.is_dir() else path, weights_only=True)


def last_weights(root):
    return stored(snapshots(root)[-1])["weights"]


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def batch_bytes(root):
    folder = root / "results/pack"
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.glob("*/*.hkl")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def environment(**extra):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    author = {f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")}
    author |= {f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")}
    # Tests run side by side, and torch's waiting threads would spin on each other's cores.
    quiet = {"DVC_NO_ANALYTICS": "1", "OMP_WAIT_POLICY": "passive"}
    return os.environ | {"PATH": path} | quiet | author | extra


STARTED = []


def start(root, command, **extra):
    process = subprocess.Popen(
        ["bash", "-c", f"exec {command}"],
        cwd=root,
        env=environment(**extra),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    STARTED.append(process)
    return process


def train_on_two_nodes(root):
    """What the first of two torchrun nodes on this machine prints."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = f"torchrun --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --node-rank"
    nodes = [
        start(root, f"{command} {n} -m pipeline_alex train", GLOO_SOCKET_IFNAME="lo")
        for n in (0, 1)
    ]
    outputs = [node.communicate(timeout=200)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs
    return outputs[0]


def shell(root, command, *, fails=False, **extra):
    done = subprocess.run(
        ["bash", "-ec", command],
        cwd=root,
        env=environment(**extra),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert bool(done.returncode) == fails, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    assert "leaked" not in done.stdout, done.stdout
    return done.stdout


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
