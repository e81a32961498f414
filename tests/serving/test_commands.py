import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import build, manifest, metrics, model_of, new_project, photo, pixels, table

import pipeline_alex
from pipeline_alex import PipelineError, load
from pipeline_alex.packing.packed import Packed
from pipeline_alex.serving.outputs import check_output


def test_embed_reproduces_the_reported_recall_and_skips_a_bad_image(cli, finished, tmp_path):
    root = finished["match"]
    tests = {
        str(root / "photos" / p): r["label"]
        for p, r in manifest(root).items()
        if r["split"] == "test"
    }
    (tmp_path / "bad.jpg").write_text("no")
    printed = cli("embed", *tests, "bad.jpg", "--out", "e.npz", "--model", model_of(root))
    assert "warning: bad.jpg is left out" in printed.err
    with np.load("e.npz") as found:
        labels, cosines = (
            np.array([tests[p] for p in found["paths"]]),
            found["embeddings"] @ found["embeddings"].T,
        )
    np.fill_diagonal(cosines, -2)
    assert np.mean(labels[cosines.argmax(axis=1)] == labels) == metrics(root)["test"]["recall_at_1"]


def test_predict_reproduces_the_reported_scores(cli, finished, monkeypatch, tmp_path):
    monkeypatch.chdir(root := finished["classify"])
    cli("predict", "photos", "--out", tmp_path / "p.csv")
    rows = [
        r for r in table(tmp_path / "p.csv") if manifest(root)[r["path"][7:]]["split"] == "test"
    ]
    assert list(rows[0])[:5] == ["path", "label", "confidence", "label_2", "confidence_2"]
    assert np.mean([r["label"] in r["path"] for r in rows]) == metrics(root)["test"]["top1"]
    own = [
        float(r[f"confidence{n}"])
        for r in rows
        for n in ("", "_2", "_3")
        if r[f"label{n}"] in r["path"]
    ]
    assert -np.log(own).mean() == pytest.approx(metrics(root)["test"]["loss"], abs=1e-4)


def test_the_api_takes_paths_images_and_arrays_alike(finished, tmp_path):
    model, path = (
        pipeline_alex.load(model_of(finished["classify"])),
        photo(tmp_path / "a.png", 1, 77),
    )
    rows = model.embed([path, str(path), Image.open(path), pixels(1, 77)])
    np.testing.assert_allclose(rows, np.repeat(model.embed(path), 4, axis=0), atol=1e-6)
    assert [p.label for p in model.predict(np.stack([pixels(1, 77), pixels(2, 77)]))] == [
        "label1",
        "label2",
    ]
    assert model.embed([]).shape == (0, rows.shape[1])
    with pytest.raises(PipelineError, match="must be uint8"):
        model.embed(np.zeros((8, 8, 3)))


def test_the_dataset_serves_a_dataloader(finished):
    data = pipeline_alex.PackedImages(finished["classify"], "val")
    images, labels = next(
        iter(torch.utils.data.DataLoader(pickle.loads(pickle.dumps(data)), len(data)))
    )
    assert (images.shape[1:], images.dtype) == ((3, 16, 16), torch.uint8)
    assert [data.names[label] for label in labels] == [path.split("/")[0] for path in data.paths]


def test_search_keeps_its_gallery_updates_it_and_never_mixes_models(
    cli, finished, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    gallery = shutil.copytree(finished["match"] / "photos", tmp_path / "gallery")
    query = photo(tmp_path / "query.png", 5, 77)

    def search(task="match", image=query, *more):
        return cli(
            "search", image, "--gallery", "gallery", "--model", model_of(finished[task]), *more
        )

    first = search("match", query, "--draw", "found.png")
    scores, paths = zip(*(line.split("\t") for line in first.out.splitlines()), strict=True)
    assert paths[0].startswith("gallery/label5/")
    assert list(scores) == sorted(scores, reverse=True)
    assert Image.open("found.png").size == (1200, 472)
    assert "embedded 72 of" in first.err
    assert "embedded" not in search().err
    shutil.copy(query, gallery / "label0/0.png")
    assert (printed := search()).out.startswith("1.0000\tgallery/label0/0.png")
    assert "embedded 1 of" in printed.err
    assert "close enough" not in printed.err
    assert "embedded 72 of" in search("classify").err
    strict = torch.load(model_of(finished["match"]), weights_only=True)
    strict["calibration"]["same_item_cosine"] = 0.9999
    torch.save(strict, "strict.pt")
    printed = cli(
        "search", gallery / "label1/0.png", "--gallery", "gallery", "--model", "strict.pt"
    )
    assert "No other image is close enough" in printed.err  # the query itself does not count


def test_group_reproduces_the_reported_f1(cli, finished):
    root = finished["match"]
    tests = [root / "photos" / p for p, row in manifest(root).items() if row["split"] == "test"]
    cli("group", *tests, "--out", "g.csv", "--model", model_of(root))
    rows = [(row["path"].split("/")[-2], row["group"]) for row in table(root.cwd() / "g.csv")]
    pairs = np.array([(a[0] == b[0], a[1] == b[1]) for n, a in enumerate(rows) for b in rows[:n]])
    assert 2 * pairs.all(axis=1).sum() / pairs.sum() == pytest.approx(
        metrics(root)["test"]["group_f1"]
    )


@pytest.mark.parametrize(
    ("task", "train"),
    [
        ("match", None),
        pytest.param(
            "classify",
            {
                "model": "speedrun",
                "width": 0.1,
                "mirror_average": True,
                "augment": {"crop": [24, 20]},
            },
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "match",
            {"views": [("dino", 2, False), ("dino", None, False), ("resnet", 2, True)]},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_onnx_takes_any_number_of_uint8_images(cli, finished, encoders, tmp_path, task, train):
    root = finished[task]
    if train:
        views = [
            {"model": encoders[m], "layer": n, "grey": g} for m, n, g in train.get("views", ())
        ]
        build(
            root := new_project(
                tmp_path, task, pack={"size": [32, 30]}, train=train | {"views": views or None}
            ),
            "train",
        )
    cli("export", "onnx", "--out", "m.onnx", "--model", model_of(root))
    check_output(Path("m.onnx"), "export onnx")  # it may be written again
    session, model = onnxruntime.InferenceSession("m.onnx"), load(model_of(root))
    images = Packed(root / "results/pack")["train"].take(range(7))
    found = session.run(None, {session.get_inputs()[0].name: images})[0]
    if task == "match":
        np.testing.assert_allclose(found, model.embed(images), atol=1e-3)
    else:
        classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        assert [classes[n] for n in found.argmax(axis=1)] == [
            p.label for p in model.predict(images)
        ]


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_mistakes_get_one_line_on_stderr_and_lose_nothing(cli, finished, tmp_path):
    image, model = photo(tmp_path / "a.png"), model_of(finished["match"])
    before = image.read_bytes()
    torch.save({"format": 1, "spec": Trap(), "weights": {}}, "trap.pt")
    torch.save(torch.load(model, weights_only=True) | {"format": 99}, "future.pt")
    for arguments, message in (
        (["embed", image, "--out", "e.npz"], "Train a model first"),
        (["embed", "nowhere", "--out", "e.npz", "--model", model], "nowhere does not exist"),
        (["embed", image, "--out", image, "--model", model], "is not an earlier output"),
        (["embed", image, "--out", "e.npz", "--model", "trap.pt"], "is not a model"),
        (["embed", image, "--out", "e.npz", "--model", "future.pt"], "Upgrade pipeline-alex"),
        (["predict", image, "--out", "p.csv", "--model", model], "has no classes"),
        (["status"], "pipeline-alex init"),
    ):
        printed = cli(*arguments, code=1)
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        assert message in printed.err
    cli("embed", "--no-such-flag", code=2)
    assert image.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "future.pt", "trap.pt"]


@pytest.mark.parametrize(
    "command",
    [
        "",
        "init",
        "inspect",
        "status",
        "set",
        "pack",
        "train",
        "embed",
        "predict",
        "assign",
        "search",
        "serve",
        "accept",
        "review",
        "group",
        "compare",
        "export onnx",
        "export batches",
        "export model",
    ],
)
def test_help_has_an_example(cli, command):
    assert f"Example: pipeline-alex {command}" in cli(*command.split(), "--help").out
