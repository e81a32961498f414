"""No score counts a photo that the model has learnt from."""

import json
import shutil

import pytest
import torch
from PIL import Image
from support import (
    build,
    configure,
    manifest,
    metrics,
    model_of,
    new_project,
    photo,
    stored,
    write_images,
)

from pipeline_alex import PipelineError

QUICK = {"model": "linear", "embedding": 8, "epochs": 1}


def compared(cli, *arguments):
    return json.loads(cli("compare", *arguments, "--json").out)


def paths_in(root, *splits):
    return {path for path, row in manifest(root).items() if row["split"] in splits}


def spoilt(model, path):
    broken = stored(model)
    broken["weights"]["head.weight"] *= -1
    torch.save(broken, path)
    return path


def fresh_photos(folder, names="label{}"):
    for label in range(3):
        for number in range(100, 110):
            photo(folder / names.format(label) / f"{number}.png", label, number)
    return folder


@pytest.mark.parametrize(
    ("task", "lead"), [("match", "catalogue_recall_at_1"), ("classify", "top1")]
)
def test_the_scores_are_the_reports(cli, finished, tmp_path, monkeypatch, task, lead):
    monkeypatch.chdir(root := shutil.copytree(finished[task], tmp_path / "project"))
    found, reported = compared(cli, model_of(root), model_of(root)), metrics(root)["test"]
    assert (found["images"], found["left_out"]) == (reported["images"], 0)
    assert (found["lead"], found["verdict"], found["caveat"]) == (lead, "same", None)
    assert {name: score["b"] for name, score in found["scores"].items()} == pytest.approx(
        {name: reported[name] for name in found["scores"]}
    )


def test_a_real_difference_is_told_from_none(cli, finished, tmp_path):
    good, photos = model_of(finished["classify"]), fresh_photos(tmp_path / "photos")
    bad = spoilt(good, tmp_path / "bad.pt")
    assert "B is better, by more than noise" in cli("compare", bad, good, "--images", photos).out
    assert compared(cli, good, bad, "--images", photos)["verdict"] == "worse"


@pytest.mark.parametrize("task", ["match", "classify"])
def test_what_either_model_learnt_from_is_left_out_at_any_size(cli, tmp_path, monkeypatch, task):
    write_images(tmp_path / "photos", task, *(70, 2) if task == "match" else (3, 30))
    root = new_project(tmp_path, task, "photos", index={"test": 0.45}, train=QUICK)
    build(root, "train")
    first, seen = shutil.copy(model_of(root), tmp_path / "a.pt"), paths_in(root, "train", "val")
    build(root, "train", seed=1, pack={"size": [12, 12]})
    found, test = compared(cli, first, model_of(root)), paths_in(root, "test")
    assert (found["images"], found["left_out"]) == (len(test - seen), len(test & seen))
    assert found["left_out"] > 10


def test_copies_and_new_photos_of_trained_items_are_left_out(cli, finished, tmp_path):
    root, folder = finished["match"], tmp_path / "photos"
    trained = sorted({manifest(root)[path]["label"] for path in paths_in(root, "train")})
    for number, path in enumerate(sorted(root.glob(f"photos/{trained[0]}/*"))[:2]):
        (folder / "renamed").mkdir(parents=True, exist_ok=True)
        larger = Image.open(path).resize((40, 40), Image.Resampling.BICUBIC)
        larger.save(folder / f"renamed/{number}.jpg", quality=97, subsampling=0)
    for number in (50, 51):
        photo(folder / trained[1] / f"{number}.png", int(trained[1][5:]), number)
        photo(folder / f"renamed/{number}.png", int(trained[0][5:]), number)
    model = model_of(root)
    refusal = cli("compare", model, model, "--images", folder, code=1).err
    assert "too few test images are left" in refusal
    for label in range(100, 108):
        for number in range(2):
            photo(folder / f"other{label}/{number}.png", label, number)
    found = compared(cli, model, model, "--images", folder)
    assert (found["images"], found["left_out"]) == (16, 6)


def test_a_renamed_class_is_not_held_against_the_older_model(cli, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(root := shutil.copytree(finished["classify"], tmp_path / "project"))
    first, before = shutil.copy(model_of(root), tmp_path / "a.pt"), metrics(root)["test"]["top1"]
    (root / "photos/label1").rename(root / "photos/hats")
    for path in root.glob("photos/hats/*"):  # and saved again, a level brighter
        Image.open(path).point(lambda level: level + 1).save(path)
    build(root, "train")
    assert compared(cli, first, model_of(root))["scores"]["top1"]["a"] == pytest.approx(before)


def test_a_model_with_no_record_is_named_in_the_verdict(cli, finished, tmp_path):
    model, photos = model_of(finished["classify"]), fresh_photos(tmp_path / "photos")
    older = stored(model)
    del older["provenance"]["photos"]
    torch.save(older | {"format": 2}, tmp_path / "old.pt")
    printed = cli("compare", "old.pt", model, "--images", photos).out
    assert "within noise; but there is no record of the photos that A learnt from" in printed


def test_queries_are_searched_against_the_gallery_alone(cli, tmp_path):
    rows = ["path,label,role"]
    for label in range(30):
        for number, role in enumerate(("gallery", "query", "query")):
            photo(tmp_path / f"photos/{label}-{number}.png", label, number)
            rows.append(f"{label}-{number}.png,item{label},{role}")
    (tmp_path / "photos/table.csv").write_text("\n".join(rows))
    build(root := configure(tmp_path, images="photos", task="match", train=QUICK))
    scores = compared(cli, model_of(root), model_of(root))["scores"]
    assert "query_to_gallery_recall_at_1" in scores
    for name, score in scores.items():
        assert score["a"] == pytest.approx(metrics(root)["test"][name])


def test_the_report_leaves_out_what_the_starting_model_learnt_from(tmp_path, said):
    root = new_project(tmp_path, "classify", index={"test": 0.4}, train=QUICK)
    build(root, "train")
    seen = paths_in(root, "train", "val")
    shutil.copy(model_of(root), root / "first.pt")
    build(root, seed=1, train={"start_from": "first.pt"})
    test = paths_in(root, "test")
    assert metrics(root)["test"]["images"] == len(test - seen) < len(test)


def test_a_test_photo_never_finds_its_own_copy(tmp_path):
    """Each item's two photos have nothing in common, so only a copy could be found."""
    for label in range(60):
        for number in range(2):
            path = photo(
                tmp_path / f"photos/{label}/{number}.png", 2 * label + number, size=(48, 48)
            )
            Image.open(path).resize((40, 40)).save(path.with_name(f"{number}-small.png"))
    build(root := configure(tmp_path, images="photos", task="match", train=QUICK))
    found = metrics(root)
    assert found["test_baselines"]["raw_pixels"]["recall_at_1"] < 0.3
    for split in ("val", "test"):
        assert found[split]["images"] == len(paths_in(root, split)) / 2


def test_a_test_split_of_nothing_but_copies_is_refused(tmp_path):
    for label in range(12):
        path = photo(tmp_path / f"photos/{label}/0.png", label, size=(48, 48))
        Image.open(path).resize((40, 40)).save(path.with_name("small.png"))
    with pytest.raises(PipelineError, match=r"too little of val is left to score.*near duplicate"):
        build(configure(tmp_path, images="photos", task="match"), "pack")
