"""What is redone, and what is not. test_engines.py shows that both engines follow this plan."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import (
    STAGES,
    WAITS_FOR_PROPOSE,
    batch_bytes,
    build,
    configure,
    contents,
    history,
    last_weights,
    manifest,
    photo,
    same_weights,
    snapshots,
    stored,
)

from pipeline_alex import PipelineError
from pipeline_alex.dataset import hashing, walk
from pipeline_alex.engine import lock, table
from pipeline_alex.engine.launch import Launch
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.errors import explained_os_errors
from pipeline_alex.images.arrays import read_hickle
from pipeline_alex.packing.packed import Packed
from pipeline_alex.stages import train
from pipeline_alex.workspace import Project


def due(root):
    """Up to the report, as `build` runs."""
    """Of the stages up to the report. These projects have never run `propose`."""
    found = make_plan(Project.open(root)).due
    return {s: why for s, why in found.items() if s in STAGES and why != WAITS_FOR_PROPOSE}


def batch_stamps(root):
    return {path: walk.stamp(path) for path in root.glob("results/pack/*/*.hkl")}


def test_a_copied_project_has_nothing_to_do(project):
    (project / "photos/.DS_Store").write_text("junk")
    assert due(project) == {}
    assert build(project, train={"log_every": 5, "keep_snapshots": 9}, pack={"jobs": 3}) == []


def test_a_setting_reruns_its_stage_and_says_why(project):
    assert due(configure(project, train={"lr": 0.02}))["train"] == "lr 0.001 -> 0.02"
    assert build(project) == ["train", "evaluate"]
    assert build(project, evaluate={"examples": 3}) == ["evaluate"]


def test_a_stage_whose_result_is_unchanged_sets_off_nothing(project):
    (project / "photos/README.txt").write_text("notes")
    assert build(project) == ["index", "pack", "evaluate"]
    assert manifest(project)["README.txt"]["status"] == "ignored"


@pytest.mark.parametrize("stage", ["index", "mean", "evaluate"])
def test_a_new_version_reruns_only_what_it_changes(project, monkeypatch, stage):
    monkeypatch.setitem(table.STAGES, stage, replace(table.STAGES[stage], revision=99))
    assert build(project) == [stage]


@pytest.mark.parametrize("change", ["add", "remove", "overwrite"])
def test_one_photo_repacks_two_batches_at_most(project, monkeypatch, change):
    monkeypatch.setattr(hashing, "_SETTLE_NS", 0)  # so that the hashes are remembered
    assert due(project) == {}
    path, splits = project / "photos/label2/0.png", manifest(project)
    before, times = batch_stamps(project), path.stat()
    if change == "remove":
        path.unlink()
    else:
        photo(path.with_name("new.png") if change == "add" else path, 2, 99)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert build(project, "pack") == ["index", "pack"]
    written = {
        p.parent / p.name[:-5] for p, s in batch_stamps(project).items() if before.get(p) != s
    }
    assert 1 <= len(written) <= 2
    assert all(splits.get(p, row)["split"] == row["split"] for p, row in manifest(project).items())
    monkeypatch.setattr("pipeline_alex.packing.mapping.read_hickle", None)  # the mean reads none
    assert build(project, "mean") == ["mean"]
    monkeypatch.undo()
    updated = batch_bytes(project)
    build(project, "pack", fresh=True)
    assert batch_bytes(project) == updated


@pytest.mark.parametrize(
    "pattern",
    ["pack/train/*B.hkl", "pack/manifest.csv", "mean/*.npy", "labels/val*", "evaluate/*.html"],
)
def test_a_deleted_or_truncated_output_is_made_again(project, pattern):
    path = next((project / "results").glob(pattern))
    if path.suffix == ".html":  # it names the project's folder, and this is a copy
        build(project, fresh=True)
    whole = path.read_bytes()
    for damage in (path.unlink, lambda: path.write_bytes(whole[:50])):
        damage()
        assert build(project) == [pattern.split("/")[0]]
        assert path.read_bytes() == whole


def test_a_deleted_model_comes_back_from_the_snapshot(project, said):
    before = stored(project)["weights"]
    (project / "results/train/model.pt").unlink()
    build(project, "train")
    assert same_weights(stored(project)["weights"], before)
    assert "train: carrying on after epoch 2, step 0" in said


def test_fresh_really_trains_again_to_the_same_bits(project, said):
    before = last_weights(project)
    assert build(project, "train", fresh=True) == ["train"]
    assert any("epoch 1:" in message for message in said)
    assert same_weights(last_weights(project), before)
    assert list(due(project)) == ["evaluate"]


def test_training_needs_the_batches_and_nothing_before_them(project, said):
    for name in ("photos", "results/index", "results/mean", "results/train"):
        shutil.rmtree(project / name)
    assert build(project, train={"lr": 0.01}) == ["mean", "train", "evaluate"]
    assert any("no raw images" in message for message in said)
    with pytest.raises(PipelineError, match=r"pack is due \(size.*no raw images"):
        build(project, pack={"size": [20, 20]})


def test_more_epochs_carry_on_unless_the_schedule_forbids(project, said):
    before = history(project)
    build(project, "train", train={"epochs": 3})
    assert history(project)[:2] == before
    build(project, "train", train={"schedule": "cosine"})
    build(project, "train", train={"epochs": 4})
    assert "epochs 3 -> 4; a cosine schedule is spread" in "".join(said)


def test_a_changed_setting_archives_the_run_and_going_back_restores_it(project, said):
    before = [path.read_bytes() for path in snapshots(project)]
    build(project, "train", train={"lr": 0.01})
    assert [p.read_bytes() for p in sorted(project.glob("results/archive/*/snapshots/*"))] == before
    assert any("lr 0.001 -> 0.01). The earlier run is kept in" in message for message in said)
    assert build(project, "train", train={"lr": 0.001}) == ["train"]
    assert [path.read_bytes() for path in snapshots(project)] == before


@pytest.mark.parametrize("stage", ["train", "evaluate"])
def test_a_batch_of_the_right_size_with_other_pixels_is_not_used(project, stage):
    before = batch_bytes(project)
    for name, content in before.items():  # as a whole copy leaves them
        (project / "results/pack" / name).write_bytes(content)
    Packed(project / "results/pack").check_rewritten()
    batch = min(project.glob("results/pack/val/*.hkl"))
    row = read_hickle(batch)[0].tobytes()
    batch.write_bytes(batch.read_bytes().replace(row, bytes(len(row))))
    with pytest.raises(PipelineError, match=f"{batch.name}.* no longer holds the pixels"):
        build(project, stage, fresh=True)
    assert (project / "results" / stage / "receipt.json").exists()
    build(project, "pack", fresh=True)
    assert batch_bytes(project) == before


def test_a_link_to_another_disk_stays_when_training_starts_again(project):
    folder, before = project / "results/train", (project / "results/train/model.pt").read_bytes()
    shutil.move(folder, project / "disk")
    folder.symlink_to("../disk")
    build(project, "train", train={"epochs": 0})
    assert folder.is_symlink()
    assert (project / "disk/model.pt").read_bytes() != before
    assert [old.read_bytes() for old in project.glob("results/archive/*/model.pt")] == [before]


@pytest.mark.parametrize("name", ["results", "results/pack", ".pipeline-alex", "logs"])
def test_a_link_to_a_disk_that_is_not_mounted_is_named(project, cli, monkeypatch, name):
    monkeypatch.chdir(project)
    shutil.rmtree(name, ignore_errors=True)
    (project / name).symlink_to(project / "unmounted/disk")
    assert f"{name} is a link to {project}/unmounted/disk" in cli("pack", "--fresh", code=1).err


def test_training_starts_from_its_own_snapshot_or_another_model(project, finished):
    first = snapshots(project)[0]
    weights = stored(first)["weights"]
    build(project, "train", train={"start_from": str(first.relative_to(project)), "epochs": 1})
    assert same_weights(stored(snapshots(project)[0])["weights"], weights)
    assert list(due(project)) == ["evaluate"]
    other = finished["classify"] / "results/train/model.pt"
    build(project, train={"start_from": str(other)})
    started, key = stored(snapshots(project)[0])["weights"], "towers.0.encoder.body.0.weight"
    assert started[key].equal(stored(other)["weights"][key])
    assert len(started["head.bias"]) == 128


@pytest.mark.parametrize("stage", STAGES)
def test_a_full_disk_is_explained_and_leaves_the_last_good_files(project, monkeypatch, stage):
    def full(path, *_, **__):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    before = last_weights(project)
    configure(project, train={"epochs": 3})
    build(project, "train" if stage == "evaluate" else "labels")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        patch.setattr(Path, "write_text", full)
        with pytest.raises(PipelineError, match="the disk is full"), explained_os_errors():
            build(project, stage, fresh=stage != "train")
    assert list(project.rglob("*.partial")) == []
    assert stage != "train" or same_weights(last_weights(project), before)
    build(project)
    assert due(project) == {}


def test_a_model_without_its_snapshots_stands_and_is_archived(project):
    model = (project / "results/train/model.pt").read_bytes()
    shutil.rmtree(project / "results/train/snapshots")
    assert build(project) == []
    build(project, "train", train={"lr": 0.01})
    assert [path.read_bytes() for path in project.glob("results/archive/*/model.pt")] == [model]


@pytest.mark.parametrize(
    ("stage", "changes"),
    [
        ("index", {}),
        ("pack", {}),
        ("train", {"train": {"model": "no_such_model"}}),
        ("train", {"train": {"device": "cuda", "workers": 4}}),
    ],
)
def test_a_stage_that_cannot_run_gives_up_nothing(project, stage, changes):
    if stage == "index":  # it withdraws the markers of due stages, so none may be due
        build(project, "propose")
        build(project)
    shutil.rmtree(project / "photos")
    (project / "photos").mkdir()  # a disk that is not mounted
    before = contents(project / "results")
    with pytest.raises(PipelineError):
        build(project, stage, fresh=True, **changes)
    assert contents(project / "results") == before


def test_a_file_system_without_locks_is_named(project, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(PipelineError, match="file system has no flock"):
        build(project)


def test_dvc_stops_if_a_setting_is_edited_while_it_trains(project, monkeypatch):
    launch = train.launch
    monkeypatch.setattr(
        train, "launch", lambda *given: (configure(project, train={"lr": 0.5}), launch(*given))
    )
    monkeypatch.setenv("DVC_STAGE", "train")
    with pytest.raises(PipelineError, match="was changed while train ran"):
        build(project, "train", train={"lr": 0.01})
    assert stored(project)["provenance"]["settings"]["train"]["lr"] == 0.01
    monkeypatch.setenv("DVC_STAGE", "evaluate")
    with pytest.raises(PipelineError, match=r"train is due \(lr 0.01 -> 0.5\)"):
        build(project)


def test_snakemakes_jobs_use_the_settings_that_it_began_with(project, monkeypatch):
    monkeypatch.chdir(configure(project, train={"lr": 0.01}))
    launch = Launch.of(make_plan(Project.open()))
    configure(project, train={"lr": 0.5})
    launch.run("train", Path(launch.outputs["train"]), 1)
    assert stored(project)["provenance"]["settings"]["train"]["lr"] == 0.01


def test_a_second_run_is_refused_and_told_who_holds_the_project(project):
    holder = f"holds this project: process {os.getpid()} on"
    with lock.running(project / ".pipeline-alex"), pytest.raises(PipelineError, match=holder):
        build(project, "pack", fresh=True)
    assert build(project) == []
