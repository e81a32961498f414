"""A run keeps the corrections that it began with, and the next one takes in the newer ones."""

import importlib
import shutil
from pathlib import Path

import pytest
from support import build, correct, manifest, new_project, photo, shell, write_images

from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.dataset.entry import load_entries
from pipeline_alex.dataset.pins import (
    CORRECTIONS_LOCK,
    Pin,
    PinnedFile,
    PinnedPhoto,
    read_pins,
    write_pins,
)
from pipeline_alex.engine.launch import Launch
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.workspace import Project


def answer(root, path, label):
    """As review writes it: the row, and a pin of the photo that was shown."""
    shown = {e.path: e.photo for e in load_entries(root / "results/index/entries.json")}
    row = Correction("confirm", path, label)
    correct(root, ",".join(row))
    photos = {path: PinnedPhoto(photo=shown[path], file=PinnedFile(path=path))}
    pin = Pin(row=row, photos=photos, today=row, is_new=True)
    write_pins(root / CORRECTIONS_LOCK, [*read_pins(root / CORRECTIONS_LOCK), pin])


def undo(root):
    lines = (file := root / "config/corrections.csv").read_text().splitlines(keepends=True)
    file.write_text("".join(lines[:-1]))
    write_pins(root / CORRECTIONS_LOCK, read_pins(root / CORRECTIONS_LOCK)[:-1])


def file(root, number):
    path = Project.open(root).filed.add(photo(root.parent / f"{number}.png", 3, number))
    correct(root, f"confirm,{path},label3")
    return path


def while_index_works(monkeypatch, action):
    stage = importlib.import_module("pipeline_alex.stages.index")
    check, waiting = stage.check_splits, [action]
    monkeypatch.setattr(stage, "check_splits", lambda *a: [waiting and waiting.pop()(), check(*a)])


def by_snakemake(root, monkeypatch, action):
    monkeypatch.chdir(root)
    plan = make_plan(Project.open())
    action()
    launch = Launch.of(plan).started(plan, [])
    (root / ".pipeline-alex/run.lock").write_text("")
    for stage in ("index", "pack"):
        launch.run(stage, Path(launch.outputs[stage]), 1)


def by_command(root, monkeypatch, action):
    while_index_works(monkeypatch, action)
    build(root, "pack")


def by_dvc(root, monkeypatch, action):
    while_index_works(monkeypatch, action)
    for stage in ("index", "pack"):
        monkeypatch.setenv("DVC_STAGE", stage)
        build(root, stage)
    monkeypatch.delenv("DVC_STAGE")


@pytest.fixture
def shop(tmp_path):
    root = new_project(tmp_path / "shop")
    for number in range(3):
        photo(root / f"photos/unsorted/{number}.png", 50 + number)
    build(root, "pack")
    return root


@pytest.mark.parametrize("run", [by_snakemake, by_command, by_dvc])
def test_answers_undos_and_filed_photos_wait_for_the_next_run(shop, monkeypatch, run):
    def labels():
        return {
            path: row["label"]
            for path, row in manifest(shop).items()
            if row["source"] == "confirmed"
        }

    undone = file(shop, 60)
    answer(shop, "unsorted/0.png", "label0")
    later = []

    def review():
        undo(shop)
        (shop / "config/corrections.csv").write_text("action,target,value\n")
        Project.open(shop).filed.discard(undone)
        answer(shop, "unsorted/1.png", "label1")
        later.append(file(shop, 61))

    run(shop, monkeypatch, review)
    assert labels() == {"unsorted/0.png": "label0", undone: "label3"}
    assert Project.open(shop).answers() == [("confirm", undone, "label3")]
    assert make_plan(Project.open(shop)).due["index"] == "corrections changed"

    # Only the pin that was written during the run knows which photo the answer was about.
    (shop / "photos/unsorted/1.png").rename(shop / "photos/unsorted/moved.png")
    photo(shop / "photos/unsorted/1.png", 70)
    correct(shop, "differ,label5,label6")
    build(shop, "pack")
    assert labels() == {"unsorted/moved.png": "label1", later[0]: "label3"}
    assert not (shop / undone).exists()


def test_an_answer_during_a_run_follows_a_rename_that_the_run_finds(shop, monkeypatch):
    (shop / "photos/label1").rename(shop / "photos/SKU-1")
    by_command(shop, monkeypatch, lambda: answer(shop, "unsorted/1.png", "label1"))
    build(shop, "pack")
    assert manifest(shop)["unsorted/1.png"]["label"] == "SKU-1"


@pytest.mark.slow
def test_filed_photos_reach_a_clone_and_an_early_answer_stops_no_run(tmp_path):
    images, root = write_images(tmp_path / "photos"), tmp_path / "shop"
    shell(tmp_path, f"pipeline-alex init shop --images {images} --task match --recipe convnet")
    path = file(root, 60)
    with (root / "Snakefile").open("a") as rules:
        rules.write(
            '\nonstart:\n    shell("echo exclude,label0/0.png, >> config/corrections.csv")\n'
        )
    shell(root, "snakemake --cores 1 pack")
    assert manifest(root)[path]["status"] == manifest(root)["label0/0.png"]["status"] == "used"

    commit = "git add -A && git -c user.name=a -c user.email=a@b commit -m Filed"
    shell(
        root, f"dvc remote add -d store {tmp_path}/store && dvc repro pack && {commit} && dvc push"
    )
    assert manifest(root)["label0/0.png"]["status"] == "excluded"
    assert path not in shell(root, "git ls-files")
    shell(tmp_path, "git clone shop away/clone")
    shutil.rmtree(root)
    shell(clone := tmp_path / "away/clone", "dvc pull --allow-missing")
    assert build(clone, "pack") == []
    assert build(clone, "pack", fresh=True) == ["pack"]
    assert manifest(clone)[path]["status"] == "used"
