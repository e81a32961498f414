"""Each format of release folder still gives its answers. make_folders.py wrote the archives."""

import tarfile
from pathlib import Path

import pytest
from support import table

import pipeline_alex
from pipeline_alex.evaluation.compare import seen_photos


@pytest.mark.parametrize("task", ["match", "classify", "tag"])
@pytest.mark.parametrize("version", ["format1"])
def test_a_release_gives_the_recorded_answers(cli, tmp_path, version, task):
    with tarfile.open(Path(__file__).parent / f"folders/{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    command = "assign" if task == "match" else "predict"
    cli(command, f"{task}-queries", "--model", task, "--out", "now.csv")
    for now, then in zip(table(tmp_path / "now.csv"), table(tmp_path / f"{task}.csv"), strict=True):
        assert (now["label"], now.get("decision")) == (then["label"], then.get("decision"))
        assert float(now["confidence"]) == pytest.approx(float(then["confidence"]), abs=1e-3)
    model = pipeline_alex.load(task)
    [[match]] = pipeline_alex.Catalogue(model).search(f"{task}-queries/0.png", top=1)
    assert Path(match.path).is_file()
    assert seen_photos(model).learnt.labels
