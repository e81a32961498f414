import json
import re
import shutil
from collections import Counter, defaultdict

import numpy as np
import onnxruntime
import pytest
import requests
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, f1_score
from support import (
    build,
    history,
    last_weights,
    manifest,
    metrics,
    model_of,
    same_weights,
    shell,
    snapshots,
    stored,
    table,
)

import pipeline_alex
from pipeline_alex.serving.live import Live
from pipeline_alex.web.guards import Access
from pipeline_alex.web.serve import serve_app

MAP = "mean_average_precision"


def test_every_column_is_learnt_where_the_baselines_fail(tagged):
    found = metrics(tagged)
    test = found["test"]
    assert min(test[name] for name in (MAP, "accuracy_colour", "accuracy_shape", "macro_f1")) > 0.9
    assert max(scores[MAP] for scores in found["test_baselines"].values()) < 0.9
    assert "accuracy_extra" not in test
    for name, interval in found["test_interval"].items():
        assert interval["low"] < test[name] <= interval["high"]
    page = (tagged / "results/evaluate/report.html").read_text()
    assert "extra=&lt;b&gt;zip" in page
    assert "<b>zip" not in page


def test_predict_gives_a_row_for_each_tag_and_scikit_learn_scores_them_alike(
    tmp_path, tag_project, shop, cli
):
    build(root := tag_project(tmp_path / "weak", epochs=1))
    rows = {path: row for path, row in manifest(root).items() if row["split"] == "test"}
    paths = [str(shop[0] / path) for path, row in rows.items() if row["scored"] == "true"]
    cli("predict", *paths, "--model", model_of(root), "--out", "tags.csv")
    given = defaultdict(list)
    for row in (written := table(tmp_path / "tags.csv")):
        given[row["path"]].append(row["label"])
    assert list(written[0]) == ["path", "label", "confidence"]
    for tags in given.values():
        assert [t.split("=")[0] for t in tags if "extra" not in t] == ["colour", "shape"]

    model, each = pipeline_alex.load(model_of(root)), []
    labels = [rows[path.rpartition("/")[2]]["label"] for path in paths]
    for tag, probabilities in zip(model.classes, model.outputs(paths).T, strict=True):
        known = [n for n, label in enumerate(labels) if tag.split("=")[0] in label]
        has, predicted = [tag in labels[n] for n in known], [tag in given[paths[n]] for n in known]
        each.append((average_precision_score(has, probabilities[known]), f1_score(has, predicted)))
    test = metrics(root)["test"]
    assert [test[MAP], test["macro_f1"]] == pytest.approx(np.mean(each, axis=0))
    assert test["macro_f1"] < 0.95
    colours = Counter(t for label in labels for t in label.split("|") if t.startswith("colour="))
    by_chance = metrics(root)["test_baselines"]["chance"]["accuracy_colour"]
    assert by_chance == pytest.approx(max(colours.values()) / colours.total())
    cells = [
        list(row.values()).count("tag") for row in table(root / "results/evaluate/confusion.csv")
    ]
    assert 2 * cells.count(2) / sum(cells) == pytest.approx(test["micro_f1"])
    page = (root / "results/evaluate/report.html").read_text()
    wholly_right = sum(
        {tag for tag in given[path] if tag.split("=")[0] in label} == set(label.split("|"))
        for path, label in zip(paths, labels, strict=True)
    )
    assert test["exact_match"] == pytest.approx(wholly_right / len(paths))
    assert f"all the tags right for {wholly_right} of {len(paths)} test photos" in page
    path, said, true = re.search(
        r'title="(.*?)".*\n.*colour: said (\w+); should be (\w+)', page
    ).groups()
    assert f"colour={said}" in given[str(shop[0] / path)]
    assert true == shop[1][path]["colour"] != said


def test_a_snapshot_answers_by_column_too_and_compare_tells_it_from_the_model(
    tagged, tag_project, shop, tmp_path, cli, monkeypatch
):
    build(weak := tag_project(tmp_path / "weak", epochs=1, lr=1e-7), "train")
    model = pipeline_alex.load(snapshots(weak)[-1])
    assert model.outputs(shop[0] / "1-0.png")[0, :3].sum() == pytest.approx(1)
    assert np.linalg.norm(model.embed(shop[0] / "1-0.png")) == pytest.approx(1)
    monkeypatch.chdir(tagged)
    predicted = cli("compare", snapshots(weak)[-1], model_of(tagged)).out
    for name in ("image_f1", "accuracy_colour"):
        assert re.search(
            f"{name}: .* B {metrics(tagged)['test'][name]:.4f},.*B is better", predicted
        )


def test_a_run_carries_on_to_the_same_weights(tagged, tag_project, tmp_path):
    build(root := tag_project(tmp_path, epochs=4), "train")
    assert build(root, "train", train={"epochs": 10}) == ["train"]
    assert same_weights(last_weights(root), last_weights(tagged))
    assert stored(root)["calibration"] == stored(tagged)["calibration"]


@pytest.mark.parametrize(("freeze", "budget"), [(True, 1), (False, None)])
def test_pretrained_encoders_are_chosen_fitted_and_tuned(
    tmp_path, tag_project, encoders, freeze, budget
):
    train = {"model": "auto", "candidates": list(encoders.values()), "budget": budget}
    root = tag_project(tmp_path, {"size": [32, 28]}, **train, freeze=freeze, epochs=1, lr=1e-5)
    build(root)
    assert float(history(root)[0]["val_score"]) > 0.9
    assert metrics(root)["test"][MAP] > 0.9
    before, after = (pipeline_alex.load(path).network.state_dict() for path in snapshots(root))
    moved = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert moved == ({"head"} if freeze else {"head", "towers"})


def test_the_server_gives_the_librarys_tags(tagged, shop, served):
    model, path = pipeline_alex.load(model_of(tagged)), shop[0] / "1-0.png"
    address = served(serve_app(Live(lambda: model, None), Access()))
    reply = requests.post(f"{address}/predict", files={"image": path.read_bytes()}, timeout=60)
    tags = {tag["label"]: tag["confidence"] for tag in reply.json()["tags"]}
    assert tags == pytest.approx(dict(model.predict(path)[0].tags))
    assert f"colour={shop[1][path.name]['colour']}" in tags


@pytest.mark.slow
def test_the_page_shows_the_tags(tagged, shop, served, page):
    model, path = pipeline_alex.load(model_of(tagged)), shop[0] / "1-0.png"
    page.goto(served(serve_app(Live(lambda: model, None), Access())))
    page.set_input_files("#file", path)
    page.locator("#verdict", has_text="tags").wait_for()
    tags = [tag for tag, _ in model.predict(path)[0].tags]
    assert page.locator("#results strong").all_inner_texts() == tags


@pytest.mark.slow
def test_the_export_carries_all_that_it_takes_to_give_the_same_tags(tagged, shop, cli):
    cli("export", "onnx", "--model", model_of(tagged), "--out", "model.onnx")
    session, paths = onnxruntime.InferenceSession("model.onnx"), sorted(shop[0].glob("1?-0.png"))
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    [outputs] = session.run(None, {"images": np.stack([Image.open(path) for path in paths])})
    for row, ours in zip(outputs, pipeline_alex.load(model_of(tagged)).predict(paths), strict=True):
        probability = dict(zip(facts["classes"], row, strict=True))
        tags = {max(column, key=probability.get) for column in facts["exclusive"].values()}
        tags |= {tag for tag, least in facts["thresholds"].items() if probability[tag] >= least}
        assert facts["not_applicable"] == {}
        assert tags == set(dict(ours.tags))


@pytest.mark.slow
def test_a_release_gives_the_same_tags_and_scores(tagged, shop, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tagged, tmp_path / "project"))
    cli("release", "../live")
    paths = sorted(shop[0].glob("1?-0.png"))
    ours, theirs = (pipeline_alex.load(m).predict(paths) for m in ("../live", model_of(tagged)))
    for one, other in zip(ours, theirs, strict=True):
        assert dict(one.tags) == pytest.approx(dict(other.tags), abs=1e-4)
    scores = json.loads(cli("compare", "../live", model_of(tagged), "--json").out)["scores"]
    for name, score in scores.items():
        assert score["a"] == score["b"] == pytest.approx(metrics(tagged)["test"][name])


@pytest.mark.slow
def test_two_workers_equal_one(tmp_path, tag_project):
    plain = {"precision": "float32", "optimizer": "sgd", "lr": 0.002, "epochs": 1}
    for workers in (1, 2):
        build(tag_project(tmp_path / str(workers), workers=workers, **plain), "train")
    torch.testing.assert_close(last_weights(tmp_path / "1"), last_weights(tmp_path / "2"))


@pytest.mark.slow
def test_both_engines_tag_a_table_by_the_command_that_init_prints(tmp_path, shop):
    shutil.copytree(shop[0], tmp_path / "photos")
    small = "--set train.model=linear --set train.epochs=1"
    asked = shell(
        tmp_path, f"pipeline-alex init shop --images photos --task tag {small}", fails=True
    )
    command = asked.splitlines()[-1]
    assert "label=[colour, shape, extra]" in command
    shell(tmp_path, command)
    shell(root := tmp_path / "shop", "snakemake --cores 1")
    first, weights = metrics(root), stored(root)["weights"]
    assert {"accuracy_colour", "accuracy_shape"} < first["test"].keys()
    shutil.rmtree(root / "results/train")
    shell(root, "dvc repro")
    assert metrics(root) == first
    assert same_weights(stored(root)["weights"], weights)
