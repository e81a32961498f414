"""The files that each stage promises."""

import json
import os
import shutil
from collections import Counter

import hickle
import numpy as np
import pytest
from support import (
    batch_bytes,
    build,
    history,
    manifest,
    metrics,
    new_project,
    snapshots,
    stored,
    work_log,
)

from pipeline_alex.images.decode import Framing, load_pixels


def expected_images(root, split):
    rows = [row for row in manifest(root).values() if row["split"] == split]
    framing = Framing((16, 16))
    return {load_pixels(root / "photos" / r["path"], framing).tobytes(): r["label"] for r in rows}


def loaded(root, split, pattern):
    paths = sorted((root / "results/pack" / split).glob(pattern))
    return [image.tobytes() for path in paths for image in hickle.load(path)]


def label_names(root, split):
    names = json.loads((root / "results/labels/names.json").read_text())
    return [names[number] for number in np.load(root / f"results/labels/{split}_labels.npy")]


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_rows_of_a_and_b_show_one_item_and_only_an_odd_item_repeats(finished, split):
    root = finished["match"]
    label_of = expected_images(root, split)
    a, b = loaded(root, split, "*A.hkl"), loaded(root, split, "*B.hkl")
    assert [label_of[i] for i in a] == [label_of[i] for i in b] == label_names(root, split)
    assert set(a + b) == set(label_of)
    assert len(a + b) == sum(count + count % 2 for count in Counter(label_of.values()).values())


def test_class_batches_hold_each_image_once_and_mix_the_classes(finished):
    root = finished["classify"]
    label_of, images = expected_images(root, "train"), loaded(root, "train", "*.hkl")
    assert sorted(images) == sorted(label_of)
    assert [label_of[image] for image in images] == label_names(root, "train")
    for path in root.glob("results/pack/train/*.hkl"):
        batch = hickle.load(path)
        assert (batch.dtype, batch.shape[1:]) == (np.uint8, (16, 16, 3))
        assert len({label_of[image.tobytes()] for image in batch}) > 1


def test_class_numbers_agree_where_a_split_lacks_a_class(finished, tmp_path):
    for split, labels in (("train", "012"), ("val", "2"), ("test", "12")):
        for label in labels:
            (folder := tmp_path / "in" / split / {"0": "2", "1": "10", "2": "a"}[label]).mkdir(
                parents=True
            )
            shutil.copy(finished["classify"] / f"photos/label{label}/{len(labels)}.png", folder)
    build(root := new_project(tmp_path / "p", "classify", tmp_path / "in"), "labels")
    assert json.loads((root / "results/labels/names.json").read_text()) == ["2", "10", "a"]
    assert np.load(root / "results/labels/val_labels.npy").tolist() == [2]


def test_the_mean_counts_each_training_image_once(finished):
    root = finished["match"]
    images = [np.frombuffer(i, np.uint8).reshape(16, 16, 3) for i in expected_images(root, "train")]
    mean = np.load(root / "results/mean/img_mean.npy")
    assert mean.dtype == np.float32
    np.testing.assert_allclose(mean, np.mean(images, axis=0).transpose(2, 0, 1), rtol=1e-6)


@pytest.mark.parametrize("task", ["match", "classify"])
def test_training_and_evaluation_leave_what_they_promise(finished, task):
    root = finished[task]
    assert [row["epoch"] for row in history(root)] == ["1", "2"]
    assert len(snapshots(root)) == 2
    record = [[float(row["val_error"]), float(row["val_loss"])] for row in history(root)]
    assert np.load(root / "results/train/val_record.npy").tolist() == record
    provenance = stored(root)["provenance"]
    assert provenance["settings"]["train"]["epochs"] == 2
    assert {"data_fingerprint", "git_commit"} < provenance.keys()
    assert "torch" in provenance["versions"]
    assert {"total", "waiting for data", "computing", "synchronising"} < stored(root)[
        "seconds"
    ].keys()
    for split in ("val", "test"):
        assert metrics(root)[split]["images"] == len(expected_images(root, split))
    assert all({"stage", "reason", "seconds"} < line.keys() for line in work_log(root))


def test_batches_are_the_same_bytes_whatever_the_cores_and_the_listing_order(
    finished, tmp_path, monkeypatch
):
    class Backwards(list):
        def __enter__(self):
            return self

        def __exit__(self, *_):
            pass

    root, scan = new_project(tmp_path), os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: Backwards(reversed(list(scan(path)))))
    build(root, "pack", cores=2)
    monkeypatch.undo()
    assert batch_bytes(root) == batch_bytes(finished["match"])
