import json
import os

import pytest
from support import build, model_of, same_weights, stored

from pipeline_alex.dataset import hashing
from pipeline_alex.engine import receipts
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.workspace import Project


def due(root):
    return make_plan(Project.open(root)).due


def flip_a_bit(path):
    times, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


@pytest.mark.parametrize(
    "name",
    [
        "index/entries.json",
        "pack/contents.json",
        "mean/img_mean.npy",
        "labels/val_labels.npy",
        "train/history.csv",
        "evaluate/metrics.json",
    ],
)
def test_an_output_that_is_damaged_at_the_same_size_is_made_again(project, name):
    stage, file = name.split("/")
    whole = (path := project / "results" / name).read_bytes()
    flip_a_bit(path)
    assert due(project)[stage] == f"{file} is damaged"
    assert build(project, stage) == [stage]
    assert path.read_bytes() == whole


@pytest.mark.parametrize("has_hashes", [True, False])
def test_a_model_is_read_once_and_again_when_it_is_damaged(project, monkeypatch, has_hashes):
    for path in () if has_hashes else project.glob("results/*/receipt.json"):
        receipt = json.loads(path.read_text())
        del receipt["hashes"]
        path.write_text(json.dumps(receipt))
    monkeypatch.setattr(receipts, "_CACHED_FROM_BYTES", 0)
    monkeypatch.setattr(hashing, "_SETTLE_NS", 0)
    assert "train" not in due(project)
    with monkeypatch.context() as patch:
        patch.delattr(receipts, "digest_file")
        assert "train" not in due(project)
    before = stored(project)["weights"]
    flip_a_bit(model_of(project))
    assert due(project)["train"].startswith("model.pt")
    assert build(project, "train") == ["train"]
    assert same_weights(stored(project)["weights"], before)
