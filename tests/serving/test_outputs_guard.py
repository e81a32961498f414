"""A command replaces an earlier output of its kind, and nothing else."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support import configure, contents, model_of, photo

from pipeline_alex import PipelineError
from pipeline_alex.serving.outputs import check_output

QUERY = "photos/label0/0.png"
OUTPUTS = {  # by the kind and the file's name: the command
    ("assign", "filed.csv"): ["assign", QUERY, "--out"],
    ("predict", "classes.csv"): ["predict", QUERY, "--model", "classify.pt", "--out"],
    ("group", "groups.csv"): ["group", "photos", "--out"],
    ("similar", "similar.csv"): ["similar", "--out"],
    ("embed", "vectors.npz"): ["embed", QUERY, "--out"],
    ("search", "found.csv"): ["search", QUERY, "--out"],
    ("search", "found.json"): ["search", QUERY, "--out"],
    ("search --draw", "found.png"): ["search", QUERY, "--draw"],
    ("search --draw", "found.jpg"): ["search", QUERY, "--gallery", "photos", "--draw"],
}


@pytest.fixture
def here(cli, project, finished, monkeypatch):
    monkeypatch.chdir(project)
    shutil.copy(model_of(finished["classify"]), "classify.pt")
    return project


def test_each_output_is_replaced_by_its_own_command_alone(cli, here):
    for (_, name), command in OUTPUTS.items():
        Path(name).touch()
        cli(*command, name)
        cli(*command, name)
    for kind in [*(kind for kind, _ in OUTPUTS), "export onnx", "export model"]:
        for other, name in OUTPUTS:
            if other != kind:
                with pytest.raises(PipelineError, match="not an earlier output"):
                    check_output(Path(name), kind)


def test_an_output_is_still_ones_own_after_a_spreadsheet_has_saved_it(tmp_path):
    lines = ["path;label;confidence;decision;new_name", '"a;é.jpg";7;0,5;new;new-1', ""]
    (saved := tmp_path / "filed.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    check_output(saved, "assign")
    saved.write_bytes(saved.read_bytes().replace(b"new-1", b"new-1;my note"))
    with pytest.raises(PipelineError, match="not an earlier output"):
        check_output(saved, "assign")


def test_nothing_of_the_users_is_replaced_and_no_work_comes_first(cli, here, monkeypatch):
    Path("config/corrections.csv").touch()
    Path("own.csv").write_text("path,group\nlabel0/0.png,shoes\n")
    Path("edited.csv").write_text("path,label,confidence,checked\na.png,hat,0.5,yes\n")
    Path("own.json").write_text("[]")
    np.savez("own.npz", embeddings=np.zeros(3))
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "own", [], [])), "own.onnx")
    photo(Path("sheet-sized.png"), size=(236, 400))
    Image.new("RGB", (400, 236), "white").save("white.jpg")
    Path("link.csv").symlink_to("unmounted/disk.csv")
    os.mkfifo("pipe.csv")
    files = [*Path().glob("*.*"), *Path("config").iterdir(), model_of(here), "photos/label1/0.png"]
    before = contents(here)
    monkeypatch.delattr("pipeline_alex.models.checkpoint.Checkpoint.read")
    for command in [*OUTPUTS.values(), ["export", "onnx", "--out"], ["export", "model", "--out"]]:
        assert "Name another file" in cli(*command, "config/config.yaml", code=1).err
    for kind in {kind for kind, _ in OUTPUTS} | {"export onnx", "export model"}:
        for file in files:
            with pytest.raises(PipelineError, match="Name another file"):
                check_output(Path(file), kind)
    assert contents(here) == before


def test_an_output_that_has_become_the_projects_table_is_kept(cli, here):
    cli("group", "photos", "--out", "groups.csv")
    configure(here, images="groups.csv", index={"columns": {"label": "group"}})
    assert "input of this project" in cli("group", "photos", "--out", "groups.csv", code=1).err
