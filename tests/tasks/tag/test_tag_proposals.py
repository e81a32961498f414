import shutil
from collections import defaultdict

import pytest
import torch
from support import build, configure, correct, manifest, metrics, model_of, stored, table

import pipeline_alex
from pipeline_alex.dataset.tags import tags_of
from pipeline_alex.review.session import Review
from pipeline_alex.workspace import Project

SWAPPED = range(1, 100, 12)  # products whose shape is wrong in the table


@pytest.fixture
def run(tmp_path, plain_shop, tag_project, encoders):
    """Runs to `propose`, on the shop's table with each row's cells as `edit` leaves them."""

    def with_cells(edit):
        header, *rows = (
            line.split(",") for line in (plain_shop / "table.csv").read_text().split("\n")
        )
        rows = [header] + [[*row[:2], *edit(int(row[1][1:]), *row[2:])] for row in rows]
        (plain_shop / "table.csv").write_text("\n".join(map(",".join, rows)))
        train = {"model": encoders["resnet"], "freeze": True, "epochs": 1}
        build(
            configure(tag_project(tmp_path, {"size": [32, 28]}, **train), images="photos"),
            "propose",
        )
        return table(tmp_path / "results/propose/proposals.csv")

    return with_cells


def swapping(product, colour, shape, extra):
    return colour, {"hat": "cap", "cap": "hat"}[shape] if product in SWAPPED else shape, extra


def product_of(path):
    return int(path.partition("-")[0])


def test_blank_cells_are_filled_and_wrong_ones_doubted(run, shop, tmp_path):
    rows, splits = run(swapping), {p: row["split"] for p, row in manifest(tmp_path).items()}
    filled = [r for r in rows if r["reason"] == "unlabelled" and r["label"].startswith("colour=")]
    blank = sorted(path for path in shop[1] if product_of(path) % 10 == 0)
    assert sorted(row["path"] for row in filled) == blank
    assert sum(r["label"] == f"colour={shop[1][r['path']]['colour']}" for r in filled) >= 18

    doubts = [row for row in rows if row["reason"] == "doubtful"]
    wrong = {path for path in shop[1] if product_of(path) in SWAPPED}
    expected = {(path, f"shape={shop[1][path]['shape']}") for path in wrong}
    first = {(row["path"], row["label"]) for row in doubts[: 2 * len(wrong)]}
    assert len(first & expected) >= 0.7 * len(wrong) > 0
    assert "test" in {splits[path] for path, _ in first & expected}
    for row in doubts:
        assert row["product"] == f"p{product_of(row['path'])}"
        if (row["path"], row["label"]) in expected:
            assert {row["present"], row["label"]} == {"shape=hat", "shape=cap"}
    assert {row["present"] for row in filled} == {""}


def test_an_answer_settles_one_cell_of_a_whole_product_and_is_not_asked_again(run, tmp_path):
    run(lambda product, colour, shape, extra: (colour, shape if colour else "", extra))
    review = Review(Project.open(tmp_path))

    def keys(path):
        asked = review.open_questions(review.run).items()
        return {question.prefix: key for key, question in asked if path in question.about}

    before = manifest(tmp_path)
    path = next(
        p for p, row in before.items() if row["split"] == "train" and "colour" not in row["label"]
    )
    review.answer(keys(path)["colour="], typed="RED")
    assert list(keys(path)) == ["shape="]
    key = keys(path)["shape="]
    review.answer(key, len(review.run.questions[key].options) - 1)  # leave it blank
    build(tmp_path, "propose")
    for photo in (f"{product_of(path)}-{number}.png" for number in (0, 1)):
        label = manifest(tmp_path)[photo]["label"]
        assert tags_of(label) == ["colour=red", *tags_of(before[path]["label"])]
        assert keys(photo) == {}


def test_a_hat_is_neither_asked_nor_given_what_only_caps_have(run, shop, tmp_path):
    rows = run(lambda _, colour, shape, extra: (colour * (shape == "cap"), shape, extra))
    hats = {path for path, cells in shop[1].items() if cells["shape"] == "hat"}
    blank_caps = {path for path in shop[1].keys() - hats if product_of(path) % 10 == 0}
    filled = [r for r in rows if r["reason"] == "unlabelled" and r["label"].startswith("colour=")]
    assert {row["path"] for row in filled} == blank_caps
    questions = Review(Project.open(tmp_path)).run.questions.values()
    asked = [sorted(q.about) for q in questions if q.text.startswith("Which colour")]
    assert sorted(asked) == sorted([p, p.replace("-0", "-1")] for p in blank_caps if "-0" in p)

    paths, model = sorted(shop[1]), pipeline_alex.load(model_of(tmp_path))
    photos = [tmp_path / "photos" / path for path in paths]
    predictions = model.predict(photos, top=9)
    is_coloured = ["colour=" in str(prediction) for prediction in predictions]
    assert is_coloured == ["shape=cap" in dict(prediction.tags) for prediction in predictions]
    assert sum(has == (p in hats) for p, has in zip(paths, is_coloured, strict=True)) < 20

    # A model from before this rule has no such key, and answers in every column.
    checkpoint = stored(model_of(tmp_path))
    assert checkpoint["calibration"].pop("not_applicable") == {"colour": ["shape=hat"]}
    torch.save(checkpoint, tmp_path / "earlier.pt")
    earlier = pipeline_alex.load(tmp_path / "earlier.pt").predict(photos[:20])
    assert all("colour=" in str(prediction.tags) for prediction in earlier)


def test_colourways_are_asked_about_apart_and_a_photo_taken_out_alone(
    tmp_path, plain_shop, shop, tag_project, encoders
):
    """Here a product has two of the shop's products, which differ in colour but not in shape."""
    by_shape = sorted(shop[1], key=lambda path: (shop[1][path]["shape"], product_of(path)))
    lines, products = ["path,product,colour,shape,extra"], defaultdict(list)
    for number, path in enumerate(by_shape):
        colour, shape, extra = shop[1][path].values()
        products[product := f"{shape}{number // 4}"].append(path)
        cells = ",,belt" if number < 20 else f"{colour},{shape},{extra}"
        lines.append(f"{path},{product},{cells}")
    (plain_shop / "table.csv").write_text("\n".join(lines))
    train = {"model": encoders["resnet"], "freeze": True, "epochs": 0}
    configure(tag_project(tmp_path, {"size": [32, 28]}, **train), images="photos")
    correct(tmp_path, f"differ,{by_shape[0]},shape=cap")
    build(tmp_path, "propose")
    questions = Review(Project.open(tmp_path)).run.questions.values()

    def asked(column):
        return [sorted(q.about) for q in questions if q.text.startswith(f"Which {column}")]

    whole = [products[f"cap{number}"] for number in range(1, 5)]
    assert sorted(asked("shape")) == sorted(map(sorted, [by_shape[:1], by_shape[1:4], *whole]))
    assert sorted(path for paths in asked("colour") for path in paths) == sorted(by_shape[:20])
    mixed = [paths for paths in asked("colour") if len({shop[1][p]["colour"] for p in paths}) > 1]
    assert len(mixed) <= 1 < len(asked("colour")) < 15


def test_a_few_tagged_products_tag_the_rest(run, shop, tmp_path):
    rows = run(lambda product, *cells: cells if product < 16 else ("", "", ""))
    colours = {r["path"]: r["label"][7:] for r in rows if r["label"].startswith("colour=")}
    assert colours.keys() == {
        path for path in shop[1] if product_of(path) >= 16 or not product_of(path) % 10
    }
    assert sum(c == shop[1][path]["colour"] for path, c in colours.items()) > 0.8 * len(colours)
    build(tmp_path)
    assert metrics(tmp_path)["test"] == {}
    assert pipeline_alex.load(model_of(tmp_path)).predict(shop[0] / "50-0.png")[0].tags


def test_a_merge_renames_one_tag_on_every_image(tagged, tmp_path):
    root = shutil.copytree(tagged, tmp_path / "project")
    (root / "config/corrections.csv").write_text("action,target,value\nmerge,shape=cap,shape=lid\n")
    build(root, "pack")
    assert {path: row["label"] for path, row in manifest(root).items()} == {
        path: row["label"].replace("=cap", "=lid") for path, row in manifest(tagged).items()
    }
