"""A test label that review has mended reaches the manifest, and no score."""

import shutil

import numpy as np
from support import build, correct, manifest, metrics, model_of, new_project, photo, proposals

from pipeline_alex.packing.packed import Packed
from pipeline_alex.review.session import Review
from pipeline_alex.workspace import Project


def scored_labels(root):
    data = Packed(root / "results/pack")
    test = data["test"]
    rows = zip(test.paths, test.labels, test.scored, strict=True)
    return {path: data.names[label] for path, label, is_scored in rows if is_scored}


def test_a_mended_class_changes_neither_the_report_nor_compare(tmp_path, cli, monkeypatch):
    build(root := new_project(tmp_path / "shop", "classify"))
    monkeypatch.chdir(root)
    old = shutil.copy(model_of(root), tmp_path / "old.pt")
    before = metrics(root), cli("compare", old, model_of(root), "--json").out
    given = scored_labels(root)
    path, label = min(given.items())
    other = max(set(given.values()) - {label})

    correct(root, f"confirm,{path},{other}")
    assert "train" not in build(root)
    assert (manifest(root)[path]["label"], manifest(root)[path]["scored"]) == (other, "true")
    assert (metrics(root), cli("compare", old, model_of(root), "--json").out) == before
    assert "corrected in review: 1." in (root / "results/evaluate/report.html").read_text()

    correct(root, f"relabel,{path},{other}")
    build(root, "pack")
    assert scored_labels(root) == given | {path: other}


def test_mended_cells_stay_unscored_after_the_shop_has_imported_them(tmp_path):
    def export(cells):
        lines = ["path,split,colour,shape", *(f"{path},{row}" for path, row in cells.items())]
        (tmp_path / "table/table.csv").write_text("\n".join(lines))
        build(root, "pack")

    cells = {}
    for n in range(24):
        photo(tmp_path / f"table/{n}.png", n)
        split = ("train", "val", "test")[n % 3]
        cells[f"{n}.png"] = f"{split},{('red', 'blue')[n % 2]},{('hat', 'cap')[n // 12]}"
    index = {"columns": {"label": ["colour", "shape"]}}
    root = new_project(tmp_path / "shop", "tag", tmp_path / "table", index=index)
    export(cells | {"5.png": "test,,hat"})
    given = scored_labels(root)
    assert (given["2.png"], given["5.png"]) == ("colour=red|shape=hat", "shape=hat")

    correct(root, "confirm,2.png,colour=blue", "confirm,5.png,colour=blue")
    build(root, "pack")
    assert {manifest(root)[p]["label"] for p in ("2.png", "5.png")} == {"colour=blue|shape=hat"}
    assert scored_labels(root) == given

    # The shop takes both answers, and changes a shape of its own accord.
    export(cells | {"2.png": "test,blue,cap"})
    assert scored_labels(root) == given | {"2.png": "colour=red|shape=cap"}

    correct(root, "merge,colour=red,colour=crimson")
    build(root, "pack")
    assert scored_labels(root)["2.png"] == "colour=crimson|shape=cap"


def test_a_wrong_test_class_is_offered_but_not_for_exclusion(start, tmp_path):
    for label, number in np.ndindex(3, 12):
        split = ("train", "train", "val", "test")[number % 4]
        photo(tmp_path / f"photos/{split}/c{label}/{number}.png", label, number)
    for split in ("train", "test"):
        photo(tmp_path / f"photos/{split}/c1/stray.png", 0, 20 + len(split))
    build(start(tmp_path, "classify"), "propose")
    doubts = {(r["path"], r["present"], r["label"]) for r in proposals(tmp_path, "doubtful")[:2]}
    assert doubts == {(f"{split}/c1/stray.png", "c1", "c0") for split in ("train", "test")}
    actions = {
        question.about[0]: {row.action for option in question.options for row in option.rows}
        for question in Review(Project.open(tmp_path)).run.questions.values()
    }
    assert actions["train/c1/stray.png"] == {"confirm", "exclude"}
    assert actions["test/c1/stray.png"] == {"confirm"}
