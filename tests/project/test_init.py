import json
import site
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from support import (
    LEARNS,
    REPOSITORY,
    TINY,
    assert_learnt,
    build,
    history,
    photo,
    shell,
    write_hard_images,
)

from pipeline_alex import PipelineError
from pipeline_alex.config.loading import parse_assignments
from pipeline_alex.project.config_text import config_text
from pipeline_alex.project.init import create_project
from pipeline_alex.project.suggest import Facts, suggest
from pipeline_alex.tasks import checked_config
from pipeline_alex.workspace import Project

PHOTOS = Facts(images=6000, labels=2000, height=900, width=600, cores=2, gpu_gb=0)


def suggested(facts=PHOTOS, *assignments):
    return suggest(
        facts, {"images": "007", "task": "match"} | parse_assignments(assignments), "--set"
    )


def test_settings_follow_the_images_the_machine_and_what_was_set():
    config, _ = suggested()
    assert (config.train.model, config.train.freeze) == ("auto", True)
    assert config.pack.size[0] / config.pack.size[1] == pytest.approx(1.5, abs=0.1)
    assert not suggested(replace(PHOTOS, gpu_gb=80))[0].train.freeze
    assert suggested(Facts(60_000, 10, 28, 28, 2, 0))[0].train.model == "speedrun"
    config, _ = suggested(PHOTOS, "train.model=convnet", "train.lr=1e-2")
    assert (config.train.freeze, config.train.lr, max(config.pack.size) <= 64) == (
        False,
        0.01,
        True,
    )


def test_more_minutes_buy_a_larger_size_then_a_larger_encoder_then_fine_tuning():
    hurried, usual, long, longest = (
        suggested(replace(PHOTOS, minutes=minutes))[0] for minutes in (1, 15, 120, 2000)
    )
    assert hurried.pack.size < usual.pack.size < long.pack.size <= longest.pack.size
    assert [config.train.candidates[1][-5:] for config in (usual, longest)] == ["small", "-base"]
    assert [config.train.freeze for config in (long, longest)] == [True, False]
    assert hurried.train.budget < usual.train.budget < long.train.budget


def test_init_says_beforehand_that_the_minutes_are_too_few(said):
    suggested(replace(PHOTOS, minutes=2))
    assert not said
    suggested(replace(PHOTOS, images=600_000, minutes=2))
    assert "600,000 images cannot be done in 2 minutes" in said[-1]


def test_a_size_that_was_asked_for_is_the_size_that_the_encoders_see():
    assert suggested(PHOTOS, "pack.size=[448, 448]")[0].train.budget is None


def test_class_names_keep_an_encoder_that_reads_text_at_any_size():
    config, _ = suggested(PHOTOS, "task=classify", "index.classes=[a, b]", "pack.size=[96, 96]")
    assert config.train.budget is None
    assert "siglip" in config.train.candidates[-1]


@pytest.mark.parametrize("task", ["match", "classify", "tag"])
@pytest.mark.parametrize("facts", [replace(PHOTOS, gpu_gb=80), Facts(60_000, 10, 28, 28, 2, 0)])
def test_nothing_is_mirrored_unless_that_is_asked_for(facts, task):
    train = suggested(facts, f"task={task}")[0].train
    assert (train.augment.mirror, train.mirror_average) == (False, False)
    assert suggested(facts, f"task={task}", "train.augment.mirror=true")[0].train.augment.mirror


def test_a_budget_beside_a_size_races_the_usual_candidates():
    asked, _ = suggested(PHOTOS, "pack.size=[448, 448]", "train.budget=50")
    assert (asked.train.budget, asked.train.candidates) == (50, suggested()[0].train.candidates)


def test_the_written_config_says_the_same_and_explains_each_setting():
    config, chosen = suggested(PHOTOS, r"index.pattern=^(?P<item>\d+): #", "train.lr=1e-6")
    text = config_text(config, chosen, "heading")
    assert checked_config(yaml.safe_load(text), "text") == config
    assert all(" # " in line for line in text.splitlines()[1:] if ": " in line)


def test_init_counts_tags_and_not_their_combinations(tmp_path, said):
    rows = ["path,colour,type"]
    for n in range(48):
        photo(tmp_path / f"photos/{n}.png", n)
        rows.append(f"{n}.png,{['red', 'blue', 'green'][n % 3]},{['hat', 'tee'][n % 2]}")
    (tmp_path / "photos/tags.csv").write_text("\n".join(rows))
    create_project(tmp_path / "project", tmp_path / "photos", "tag", None, [])
    assert any(line.startswith("Found 48 images of 5 tags,") for line in said)


def test_a_refused_init_leaves_nothing_and_overwrites_nothing(tmp_path, finished):
    images = finished["match"] / "photos"
    for arguments, message in (
        ((tmp_path / "nowhere", "match", None, []), "does not exist"),
        ((Path("~no-such-user/photos"), "match", None, []), "does not exist"),
        ((images, "match", None, ["train.epoch=1"]), "Did you mean train.epochs"),
        ((images, "match", None, ["train=1"]), "should be a section"),
        ((images, "match", "alexnet", ["pack=1"]), "should be a section"),
        ((images, "match", "resnet", []), "Choose from alexnet"),
        ((images / "label0", "match", None, []), "no label"),
        ((finished["classify"] / "photos", "match", None, []), "too few items"),
    ):
        with pytest.raises(PipelineError, match=message):
            create_project(tmp_path / "new", *arguments)
    with pytest.raises(PipelineError, match=r"DVC cannot work in .*shop \{2\}"):
        create_project(tmp_path / "shop {2}", images, "match", None, [])
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(PipelineError, match="exists already"):
        create_project(finished["match"], images, "match", None, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "task", "sets"),
    [
        ("alexnet", "classify", ["pack.size=[80, 80]", "train.lr=0.002"]),
        # Under SGD it needs about a hundred steps to leave chance.
        ("alexnet-pairs", "match", ["pack.size=[80, 80]", "train={optimizer: adamw, lr: 0.0001}"]),
        ("bn-inception", "classify", ["pack.size=[16, 16]", "train.lr=0.01"]),
        ("convnet", "classify", ["train.loss=squared_error"]),
        ("linear-eamsgd", "classify", ["train.workers=2", "train.tau=2"]),
        ("speedrun", "classify", []),
    ],
)
def test_a_recipe_trains_with_a_falling_loss(tmp_path, finished, recipe, task, sets):
    sets = [
        "train.epochs=4",
        "train.batch_size=16",
        "train.threads=1",
        "train.snapshot_every=9",
        *sets,
    ]
    create_project(tmp_path, finished[task] / "photos", None, recipe, sets)
    assert Project.open(tmp_path).config.task == task
    build(tmp_path)
    assert float(history(tmp_path)[-1]["train_loss"]) < float(history(tmp_path)[0]["train_loss"])


def test_help_status_and_a_dry_run_import_nothing_heavy(project):
    code = "import sys, pipeline_alex.cli, pipeline_alex.engine.snakemake; print(*sys.modules)"
    assert not {"torch", "numpy", "PIL"} & set(
        shell(project, f"{sys.executable} -c '{code}'").split()
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_away_from_the_checkout_does_the_main_job(tmp_path, source):
    """The new environment borrows this one's libraries, but not its pipeline-alex."""
    (copy := tmp_path / "src").mkdir()
    shell(REPOSITORY, f"git ls-files -co --exclude-standard | tar -cT - | tar -xC {copy}")
    shell(copy, "git init -q; git add -A; git commit -qm all")
    if source == "wheel":
        shell(tmp_path, "python -m build --outdir dist src")
    package = "dist/*.whl" if source == "wheel" else f"git+file://{copy}"
    shell(tmp_path, f"python -m venv env; env/bin/pip install --no-deps {package}; rm -rf src")
    (libraries,) = tmp_path.glob("env/lib/*/site-packages")
    (libraries / "borrowed.pth").write_text(site.getsitepackages()[0])
    assert str(libraries) in shell(
        tmp_path, "env/bin/python -c 'import pipeline_alex; print(pipeline_alex)'"
    )
    write_hard_images(tmp_path / "photos")
    settings = json.dumps(TINY["train"] | LEARNS)
    shell(
        tmp_path,
        "env/bin/pipeline-alex init shop --images photos --task match --set 'pack.size=[16, 16]' "
        f"--set 'train={settings}'; "
        "cd shop; ../env/bin/python -m snakemake --cores 8",
    )
    assert_learnt(tmp_path / "shop")


def test_a_gpu_that_torch_cannot_use_does_not_size_the_run(tmp_path, finished, monkeypatch, said):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 81920")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    create_project(tmp_path / "new", finished["match"] / "photos", "match", None, [])
    assert Project.open(tmp_path / "new").config.train.freeze
    assert any("torch cannot use this machine's GPU" in message for message in said)


def test_a_smaller_gpu_gets_a_smaller_batch():
    batches = [suggested(replace(PHOTOS, gpu_gb=gb))[0].train.batch_size for gb in (16, 24, 80)]
    assert batches == [32, 64, 128]
