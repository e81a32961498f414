import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import build, configure, manifest, metrics, new_project, photo, write_images

from pipeline_alex import PipelineError
from pipeline_alex.dataset.demo import write_catalogue
from pipeline_alex.project.inspection import inspect_images
from pipeline_alex.tasks import task_named


def findings(root):
    report = json.loads((root / "results/pack/audit.json").read_text())
    return {finding["title"].split(",")[0]: finding["examples"] for finding in report["findings"]}


@pytest.fixture
def leaky(tmp_path):
    images = tmp_path / "photos"
    for offset, split in enumerate(("train", "val", "test")):
        for number in range(12):
            photo(
                images / split / f"c{number % 2}/{number}.png",
                number % 2,
                20 * offset + number,
                (96, 96),
            )
    shutil.copy(images / "train/c0/0.png", images / "val/c1/copy.png")
    Image.open(images / "train/c0/2.png").resize((70, 70)).save(
        images / "test/c0/again.jpg", quality=75
    )
    return images


def test_duplicates_across_a_split_are_reported_and_never_scored(leaky, tmp_path):
    build(root := new_project(tmp_path / "p", "classify", leaky, pack={"size": [32, 32]}))
    rows = manifest(root)
    assert rows["val/c1/copy.png"]["status"] == "duplicate"
    assert "train/c0/0.png in train, which is labelled c0" in rows["val/c1/copy.png"]["reason"]
    assert [rows["test/c0/again.jpg"][key] for key in ("status", "scored")] == ["used", "false"]
    assert [metrics(root)[split]["images"] for split in ("val", "test")] == [12, 12]
    assert len(findings(root)["one image under two labels"]) == 1


def test_inspect_gives_the_audit_without_a_project(leaky):
    before = sorted(leaky.parent.rglob("*"))
    text = "\n".join(inspect_images(leaky, None, []))
    assert "train 12 images of 2 classes" in text
    assert "kept out of the scores: 2" in text
    assert "MB of disk" in text
    assert sorted(leaky.parent.rglob("*")) == before


def test_colourways_of_one_product_are_not_duplicates(tmp_path):
    write_catalogue(tmp_path / "photos", items=12)
    # Black, navy and dark green, in the very same pose on the very same backdrop.
    for name, colour in (("black", (20, 20, 22)), ("navy", (18, 20, 42)), ("green", (14, 30, 22))):
        image = np.full((64, 64, 3), 240, np.uint8)
        image[24:40, 20:44] = colour
        Image.fromarray(image).save(tmp_path / f"photos/top-0000/{name}.png")
    photo(tmp_path / "photos/lonely/1.png")
    build(root := new_project(tmp_path / "p", "match", tmp_path / "photos"), "pack")
    assert findings(root) == {"items with one photo": ["lonely"]}


def test_a_truncated_jpeg_is_named_and_too_many_stop_the_run(tmp_path, said):
    root = new_project(tmp_path)
    whole = photo(root / "photos/label0/cut.jpg", size=(99, 99)).read_bytes()
    (root / "photos/label0/cut.jpg").write_bytes(whole[:900])
    build(root, "pack")
    assert "truncated" in manifest(root)["label0/cut.jpg"]["reason"]
    assert any("set aside 1 unreadable" in message for message in said)
    with pytest.raises(PipelineError, match=r"(?s)over pack.max_bad.*label0/cut.jpg"):
        build(root, "pack", pack={"max_bad": 0.01})


def test_corrections_exclude_relabel_and_merge_without_touching_a_file(tmp_path, said):
    root = new_project(tmp_path)
    before = {path: path.read_bytes() for path in root.glob("photos/*/*")}
    build(root, "pack")
    (root / "config/corrections.csv").write_text(
        "Action;Target;Value\nexclude;label2/0.png\nrelabel;label2\\1.png;label5\n"
        "merge;label7;label8\nmerge;label8;label9\nexclude;nowhere.png;\n"
    )
    assert build(root, "pack") == ["index", "pack"]
    rows = manifest(root)
    assert rows["label2/0.png"]["status"] == "excluded"
    assert [rows[path]["label"] for path in ("label2/1.png", "label7/0.png")] == [
        "label5",
        "label9",
    ]
    assert rows["label7/0.png"]["split"] == rows["label9/0.png"]["split"]
    assert any("line 6 does nothing" in message for message in said)
    assert {path: path.read_bytes() for path in root.glob("photos/*/*")} == before


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("delete,a,", "line 2: 'delete'"),
        ("merge,a,", "needs the new label"),
        ("merge,a,b\nmerge,b,a", "circle"),
    ],
)
def test_a_bad_correction_names_its_line(tmp_path, rows, message):
    root = new_project(tmp_path)
    (root / "config/corrections.csv").write_text(f"action,target,value\n{rows}\n")
    with pytest.raises(PipelineError, match=message):
        build(root, "index")


@pytest.mark.parametrize(
    ("labels", "message"),
    [(0, "does not exist"), (1, "too few to learn from"), (4, "too few items")],
)
def test_too_little_data_stops_the_run_before_any_work(tmp_path, labels, message):
    if labels:
        write_images(tmp_path / "photos", labels=labels)
    with pytest.raises(PipelineError, match=message):
        build(configure(tmp_path, images="photos", task="match"))
    assert not (tmp_path / "logs/runs.jsonl").exists()


def test_the_audit_points_at_a_giant_item():
    sizes = {"misc": 5000, "coat": 40} | {f"shirt{n}": 3 for n in range(9)}
    findings = task_named("match").label_findings(sizes, {})
    assert [case for cases in findings.values() for case in cases] == [
        "misc (5,000 photos, where most have 3)"
    ]
