"""The scores of the model as a shop will use it, each against a plain search of its embeddings."""

import json
import re

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors
from support import build, history, manifest, metrics, new_project, photo, table

import pipeline_alex
from pipeline_alex.packing.packed import Packed
from pipeline_alex.tasks.match import search
from pipeline_alex.workspace import Project

WEAK = {"model": "linear", "embedding": 3, "epochs": 1}  # so that it makes mistakes


def plain_search(root, is_query, is_gallery):
    """Whether each query's nearest other photo has its label."""
    rows = [row for row in manifest(root).values() if row["status"] == "used"]
    model = pipeline_alex.load(root / "results/train/model.pt")
    unit = model.embed(root / "photos" / row["path"] for row in rows)
    cosines = np.where([is_gallery(row) for row in rows], unit @ unit.T, -9)
    np.fill_diagonal(cosines, -9)
    nearest = (rows[number] for number in cosines.argmax(axis=1))
    return [
        (q, q["label"] == n["label"]) for q, n in zip(rows, nearest, strict=True) if is_query(q)
    ]


def share(found):
    return pytest.approx(np.mean([hit for _, hit in found]))


def shop(root, header, cells, items=60):
    rows = [header]
    for label in range(items):
        for number in range(4):
            photo(root / f"photos/{label}-{number}.png", label, number)
            rows.append(f"{label}-{number}.png,item{label},{cells(label, number)}")
    (root / "photos/shop.csv").write_text("\n".join(rows))
    build(new_project(root, images="photos", train=WEAK, evaluate={"train_images": 20}))
    return root


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    def cells(label, _):
        return f"{['<b>hats', 'socks'][label % 2]},name {label}"

    return shop(tmp_path_factory.mktemp("shop"), "path,item,brand,name", cells)


def test_the_lead_figure_searches_the_whole_catalogue(catalogue):
    test = metrics(catalogue)["test"]
    found = plain_search(catalogue, lambda row: row["split"] == "test", lambda _: True)
    assert test["catalogue_recall_at_1"] == share(found)
    assert test["catalogue_recall_at_1"] < test["recall_at_1"]
    assert (test["catalogue_images"], test["catalogue_queries"]) == (240, len(found))
    page = (catalogue / "results/evaluate/report.html").read_text()
    assert (
        f"{test['catalogue_recall_at_1']:.1%} of {len(found)} test" in page.split("<h1>")[1][:200]
    )
    assert "catalogue's 240 photos." in page
    summary = json.loads((catalogue / "results/evaluate/summary.json").read_text())
    assert next(iter(summary["test"])) == "catalogue_recall_at_1"
    assert len(summary["test"]) <= 5
    assert summary["test"].items() <= test.items()


def test_the_baselines_search_the_whole_catalogue_too(catalogue):
    baselines, data = metrics(catalogue)["test_baselines"], Packed(catalogue / "results/pack")
    splits = [data[name] for name in ("test", "val", "train")]
    pixels = np.vstack([split.take(range(len(split))) for split in splits]).reshape(240, -1) * 1.0
    labels, count = np.concatenate([split.labels for split in splits]), len(splits[0])
    search = NearestNeighbors(metric="cosine").fit(pixels - pixels[:count].mean(axis=0))
    rights = labels[search.kneighbors(n_neighbors=1)[1][:count, 0]] == labels[:count]
    assert baselines["raw_pixels"]["catalogue_recall_at_1"] == pytest.approx(rights.mean())
    assert baselines["chance"]["catalogue_recall_at_1"] == pytest.approx(3 / 239)
    assert {scores.get("catalogue_images", 240) for scores in baselines.values()} == {240}


def test_the_pictures_are_the_lead_figures_own_misses(catalogue):
    page = (catalogue / "results/evaluate/report.html").read_text()
    rows, figures = manifest(catalogue), re.findall(r'<figure class="(\w+)" title="(.*?)"', page)
    model = pipeline_alex.load(catalogue / "results/train/model.pt")
    paths = [path for path, row in rows.items() if row["status"] == "used"]
    unit = model.embed(catalogue / "photos" / path for path in paths)
    assert [mark for mark, _ in figures] == ["query", "wrong", "right"] * 2
    for query, wrong, right in np.reshape([path for _, path in figures], (-1, 3)):
        assert paths[np.argsort(unit @ unit[paths.index(query)])[-2]] == wrong
        assert rows[query]["label"] == rows[right]["label"] != rows[wrong]["label"]


def test_the_page_says_that_photos_of_the_same_colour_are_left_out(tmp_path):
    def colour(label, number):
        return "red" if label % 3 == 0 or number < 2 else "blue"

    root = shop(tmp_path, "path,item,variant", colour, items=20)
    page, test = (root / "results/evaluate/report.html").read_text(), metrics(root)["test"]
    items = [int(r["label"][4:]) for r in manifest(root).values() if r["split"] == "test"]
    alone = sum(item % 3 == 0 for item in items)
    assert (
        f"in another colour for {test['catalogue_recall_at_1']:.1%} of {len(items) - alone}" in page
    )
    assert f"The other {alone} of the {len(items)} test photos" in page


def test_scores_are_broken_down_by_the_columns_that_name_a_kind(catalogue):
    rows = table(catalogue / "results/evaluate/breakdown.csv")
    assert [row["column"] for row in rows] == ["brand", "brand"]
    assert float(rows[0]["score"]) <= float(rows[1]["score"])
    found = plain_search(catalogue, lambda row: row["split"] == "test", lambda _: True)
    for row in rows:
        assert float(row["score"]) == share([f for f in found if f[0]["brand"] == row["value"]])
        assert float(row["low"]) <= float(row["score"]) <= float(row["high"])


def test_queries_are_trained_validated_and_scored_against_their_gallery(tmp_path):
    root = shop(tmp_path, "path,item,role", lambda _, n: "query" if n else "gallery")
    found = metrics(root)

    def role(name, *splits):
        return lambda row: row["role"] == name and row["split"] in splits

    everywhere = role("gallery", "train", "val", "test")
    asking = role("query", "test")
    assert found["test"]["catalogue_recall_at_1"] == share(plain_search(root, asking, everywhere))
    assert found["test"]["catalogue_images"] == 60
    for split in ("val", "test"):
        within = plain_search(root, role("query", split), role("gallery", split))
        assert found[split]["query_to_gallery_recall_at_1"] == share(within)
    assert float(history(root)[0]["val_score"]) == found["val"]["query_to_gallery_map_at_r"]
    project, data = Project.open(root), Packed(root / "results/pack")
    order = project.task.objective(data, project.config.train).order(np.random.default_rng(0))
    train, pairs = data["train"], order.reshape(-1, 2)
    assert (train.roles[pairs] == ["A", "B"]).all()
    assert (train.labels[pairs[:, 0]] == train.labels[pairs[:, 1]]).all()
    assert set(order) == set(range(len(train)))


def test_only_so_many_photos_of_a_huge_item_are_scored(project, monkeypatch):
    tests = [row["label"] for row in manifest(project).values() if row["split"] == "test"]
    monkeypatch.setattr(search, "MOST_OF_AN_ITEM", 2)
    build(project, fresh=True)
    assert metrics(project)["test"]["images"] == 2 * len(set(tests)) < len(tests)
