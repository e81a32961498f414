"""A stage's results change only with its revision. Otherwise users would keep the stale ones.

When this fails, raise the stage's `revision` in engine/table.py, and then record its new results:
RECORD_REVISIONS=1 pytest tests/engine/test_revisions.py
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import ALL_STAGES, batch_bytes, build, configure, correct, history, photo, table

from pipeline_alex.engine.table import STAGES
from pipeline_alex.files import digest
from pipeline_alex.packing.packed import Packed

RECORDED = Path(__file__).with_name("revisions.json")
TASKS = ("match", "classify", "tag")
ROUNDING = 0.02  # processors round differently


def write_shop(root, task, encoder):
    """With a copy, a smaller copy, a broken file, a stray, a misfiled photo and corrections."""
    labels, each, photos = *((30, 3) if task == "match" else (3, 24)), root / "photos"
    for label in range(labels):
        for number in range(each):
            photo(photos / f"label{label}/{number}.png", label, number, (28, 28))
    shutil.copy(photos / "label0/0.png", photos / "label1/copy.png")
    for label in range(0, labels, 2):
        Image.open(photos / f"label{label}/1.png").save(photos / f"label{label}/again.bmp")
    (photos / "label2/empty.png").touch()
    photo(photos / "label2/misfiled.png", 1, 50, (28, 28))
    photo(photos / "stray.png", 1, 51, (28, 28))
    train = {"model": shutil.copytree(encoder, root / "encoder").name, "freeze": True}
    train |= {"views": [{"model": "encoder"}], "precision": "float32"}
    configure(root, images="photos", task=task, train=train, pack={"size": [28, 28]})
    if task == "tag":
        paths = sorted(path.relative_to(photos) for path in photos.glob("*/*"))
        rows = "".join(f"{path},{path.parent},{path.parent.name == 'label0'}\n" for path in paths)
        (photos / "tags.csv").write_text(f"path,colour,plain\n{rows}")
        configure(root, index={"columns": {"label": ["colour", "plain"]}})
    correct(root, "exclude,label1/2.png,", "differ,label0/0.png,label1/0.png")
    return root


def results_of(root):
    """Hashes of what is exact, and the numbers of what processors may round differently."""
    folder = root / "results"

    def text_of(*names):
        return digest([(folder / name).read_text() for name in names])

    data, metrics = (
        Packed(folder / "pack"),
        json.loads((folder / "evaluate/metrics.json").read_text()),
    )
    found = {
        "index": {"entries": text_of("index/entries.json")},
        "pack": {
            "contents": text_of("pack/contents.json", "pack/manifest.csv"),
            "findings": digest(json.loads((folder / "pack/audit.json").read_text())["findings"]),
            "batches": len(batch_bytes(root)),
            "unlabelled": len(data.unlabelled),
        },
        "mean": {"mean": float(np.load(folder / "mean/img_mean.npy").std())},
        "labels": {
            path.name: digest(np.load(path).tolist()) for path in folder.glob("labels/*.npy")
        },
        "train": {
            f"{name} {row['epoch']}": float(row[name])
            for row in history(root)
            for name in ("train_loss", "val_loss")
            if row[name]
        },
        "evaluate": metrics["test"],
        "propose": {
            f"{row['path']}: {row['label']}": float(row["confidence"])
            for row in table(folder / "propose/proposals.csv")
        },
    }
    for stage, results in found.items():
        names = (path.name for path in (folder / stage).iterdir())
        results["files"] = " ".join(
            sorted(n for n in names if not n.startswith(("done", "frozen")))
        )
    return found


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """On a stored encoder, since a library's random first weights may change with its version."""
    folder, found = tmp_path_factory.mktemp("revisions"), {stage: {} for stage in ALL_STAGES}
    with tarfile.open(Path(__file__).parents[1] / "releases/reviewed/format2.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    for task in TASKS:
        build(root := write_shop(folder / task, task, folder / "shop/dinov2"))
        build(root, "propose")
        for stage, own in results_of(root).items():
            found[stage] |= {f"{task}: {name}": value for name, value in sorted(own.items())}
    return found


def test_every_stage_gives_the_results_that_were_recorded_for_its_revision(results):
    recorded = json.loads(RECORDED.read_text())
    if os.environ.get("RECORD_REVISIONS"):
        for name, stage in STAGES.items():
            if stage.revision > recorded.get(name, {"revision": 0})["revision"]:
                recorded[name] = {"revision": stage.revision, "results": results[name]}
        RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")
    for name, stage in STAGES.items():
        assert stage.revision == recorded[name]["revision"], f"record the results of {name}"
        expected = {
            key: pytest.approx(value, ROUNDING, ROUNDING / 10) if type(value) is float else value
            for key, value in recorded[name]["results"].items()
        }
        assert results[name] == expected, f"{name} gives other results: raise its revision"
