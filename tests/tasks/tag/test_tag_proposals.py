import shutil

import pytest
from support import build, configure, manifest, metrics, model_of, table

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
    wrong = {path for path in shop[1] if product_of(path) in SWAPPED and splits[path] != "test"}
    expected = {(path, f"shape={shop[1][path]['shape']}") for path in wrong}
    first = {(row["path"], row["label"]) for row in doubts[: 2 * len(wrong)]}
    assert len(first & expected) >= 0.7 * len(wrong) > 0
    assert "test" not in {splits[row["path"]] for row in doubts}


def test_an_answer_settles_one_cell_and_is_not_asked_again(run, tmp_path):
    run(lambda product, colour, shape, extra: (colour, shape if colour else "", extra))
    review = Review(Project.open(tmp_path))

    def keys(path):
        asked = review.open_questions(review.run).items()
        return {question.prefix: key for key, question in asked if question.about == [path]}

    before = manifest(tmp_path)
    path = next(
        p for p, row in before.items() if row["split"] == "train" and "colour" not in row["label"]
    )
    review.answer(keys(path)["colour="], typed="RED")
    assert list(keys(path)) == ["shape="]
    key = keys(path)["shape="]
    review.answer(key, len(review.run.questions[key].options) - 1)  # leave it blank
    build(tmp_path, "propose")
    assert tags_of(manifest(tmp_path)[path]["label"]) == [
        "colour=red",
        *tags_of(before[path]["label"]),
    ]
    assert keys(path) == {}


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
