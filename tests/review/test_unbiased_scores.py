"""A test label that review has mended reaches the manifest, and no score."""

import shutil

from support import build, correct, manifest, metrics, model_of, new_project, photo

from pipeline_alex.packing.packed import Packed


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
