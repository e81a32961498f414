"""The real Snakemake and the real DVC, on tiny data, with a folder as the remote."""

import json
import os
import re
import shutil
import signal
import sys

import numpy as np
import pytest
import yaml
from support import (
    ALL_STAGES,
    LEARNS,
    REPOSITORY,
    TINY,
    assert_learnt,
    batch_bytes,
    configure,
    contents,
    correct,
    last_weights,
    model_of,
    photo,
    same_weights,
    shell,
    snapshots,
    start,
    wait_for,
    work_of,
    write_hard_images,
    write_images,
)

import pipeline_alex

FROM_TRAIN = ["train", "evaluate", "propose"]
SNAKEMAKE, DVC = "snakemake --cores 8", "dvc repro"
slow = pytest.mark.slow
engines = pytest.mark.parametrize("engine", [SNAKEMAKE, DVC], ids=["snakemake", "dvc"])


def init(root, task, write=write_images, **train):
    write(root / "photos", task)
    sections = (TINY | {"train": TINY["train"] | train}).items()
    sets = [f"--set '{s}.{k}={json.dumps(v)}'" for s, keys in sections for k, v in keys.items()]
    shell(root, f"pipeline-alex init . --images photos --task {task} {' '.join(sets)}")
    return root


def work(root, command):
    return work_of(root, lambda: shell(root, command))


def is_due(root):
    return "Nothing to be done" not in shell(root, "snakemake -n")


@pytest.fixture(scope="session")
def origin(tmp_path_factory):
    """Run under Snakemake, recorded by DVC, committed and pushed."""
    root = init(tmp_path_factory.mktemp("origin") / "shop 2 [é]", "match")
    assert work(root, SNAKEMAKE) == ALL_STAGES
    assert work(root, DVC) == []
    remote = tmp_path_factory.mktemp("remote")
    shell(root, f"dvc remote add -d store {remote}; git add -A; git commit -m first; dvc push")
    return root


@pytest.fixture
def root(origin, tmp_path):
    return shutil.copytree(origin, tmp_path / "copy")


@pytest.fixture
def clone(origin, tmp_path):
    shell(tmp_path, f"git clone '{origin}' clone")
    return tmp_path / "clone"


def test_snakemake_runs_it_all_and_a_touched_copy_needs_no_work(root):
    shell(root, "find photos results config Snakefile -type f -exec touch {} +")
    assert "Nothing to be done" in shell(root, SNAKEMAKE)
    assert shell(root, "pipeline-alex status") == "Everything is up to date.\n"
    assert work(root, DVC) == []


def test_a_new_install_in_a_path_with_a_space_makes_nothing_due_and_runs(root, tmp_path):
    (tmp_path / "my env").symlink_to(sys.prefix)
    snakemake = f"'{tmp_path}/my env/bin/python' -m {SNAKEMAKE}"
    shell(root, "touch -d 2001-01-01T00:00:00 results/*/done.*")  # older than the scripts
    assert "Nothing to be done" in shell(root, f"{snakemake} -n")
    (root / "results/mean/img_mean.npy").unlink()
    assert work(root, f"{snakemake} mean") == ["mean"]


def test_dvc_runs_it_all_and_snakemake_then_has_nothing_to_do(tmp_path):
    root = init(tmp_path, "classify", write_hard_images, **LEARNS)
    assert work(root, DVC) == ALL_STAGES
    assert_learnt(root)
    assert not is_due(root)
    assert "train: lr 0.001 -> 0.002" in shell(
        configure(root, train={"lr": 0.002}), "pipeline-alex status"
    )
    assert work(root, SNAKEMAKE) == FROM_TRAIN


def test_a_dry_run_only_reads_and_asks_for_a_gpu_on_one_node(root):
    (root / "results/mean/img_mean.npy").unlink()
    before = contents(configure(root, train={"device": "auto", "workers": 2}) / "results")
    output = shell(root, "snakemake -n")
    assert "rule mean:" in output
    assert re.search(r"resources:.*gpu=2, nodes=1", output)
    assert contents(root / "results") == before


@slow
def test_packing_asks_for_memory_that_holds_its_batches(root):
    configure(root, pack={"size": [2000, 2000], "batch_size": 1000})
    asked = re.search(r"rule pack:.*?mem_mb=(\d+)", shell(root, "snakemake -n --cores 1"), re.S)
    assert 12_000 < int(asked[1]) < 50_000


OWN_RULE = """
rule size:
    input: engine.done("train")
    output: "size.txt"
    script: "size.py"

onsuccess:
    print("their handler ran")
"""


@slow
def test_a_users_own_rule_reruns_as_in_any_workflow(root):
    with (root / "Snakefile").open("a") as file:
        file.write(OWN_RULE)
    for word in ("first", "second"):
        (root / "size.py").write_text(f"open(snakemake.output[0], 'w').write('{word}')")
        assert "their handler ran" in shell(root, f"{SNAKEMAKE} size")
        assert (root / "size.txt").read_text() == word
    assert "Nothing to be done" in shell(root, f"{SNAKEMAKE} size")
    assert "localrule size:" in shell(configure(root, train={"lr": 0.01}), f"{SNAKEMAKE} size")


@slow
def test_a_clone_does_nothing_and_then_only_what_each_engine_changes(clone):
    shell(clone, "dvc pull")
    assert (clone / "photos/label0/0.png").exists()
    assert not is_due(clone)
    assert work(clone, DVC) == []
    seen = []
    for engine, rate in ((SNAKEMAKE, 0.01), (DVC, 0.02)):
        assert is_due(configure(clone, train={"lr": rate}))
        assert work(clone, engine) == FROM_TRAIN
        seen.append(last_weights(clone))
    assert not same_weights(*seen)
    shell(clone, "dvc repro; git commit -am second; git checkout HEAD~; dvc checkout")
    assert not is_due(clone)
    assert work(clone, DVC) == []


@slow
def test_a_revision_brings_its_model_back_and_leaves_the_corrections(
    root, origin, cli, monkeypatch
):
    monkeypatch.chdir(root)
    configure(root, train={"lr": 0.5})
    correct(root, "relabel,label1/0.png,settled")
    shell(root, "pipeline-alex train; git add -A; git commit -m unrecorded")
    assert "`dvc repro` was not run" in cli("release", "../live", "--model", "HEAD", code=1).err
    shutil.rmtree(root / ".dvc/cache")
    cli("release", "../live", "--model", "HEAD~1")
    assert shell(root, "git status --porcelain") == ""
    released, query = pipeline_alex.Catalogue("../live"), root / "photos/label1/0.png"
    first = pipeline_alex.load(model_of(origin)).embed(query)
    np.testing.assert_allclose(released.model.embed(query), first, atol=1e-4)
    assert released.search(query)[0][0].label == "settled"


@slow
def test_a_clone_with_only_the_batches_trains_and_says_so(clone, origin):
    shell(clone, "dvc pull pack")
    assert "no raw images" in shell(clone, SNAKEMAKE)
    assert same_weights(last_weights(clone), last_weights(origin))
    assert work(clone, "snakemake --cores 8 --forcerun train") == FROM_TRAIN
    assert "train: epoch 1:" in (clone / "logs/train.log").read_text()
    assert work(configure(clone, train={"lr": 0.01}), DVC) == FROM_TRAIN
    assert "pipeline-alex train --fresh" in shell(clone, "dvc repro -sf train")


@slow
@engines
def test_an_engine_notices_damage_and_photos(root, engine):
    whole = batch_bytes(root)
    next(root.glob("results/pack/train/*A.hkl")).write_bytes(b"cut")
    (root / "results/mean/img_mean.npy").unlink()
    assert is_due(root)
    assert work(root, engine) == ["pack", "mean"]
    assert batch_bytes(root) == whole
    pointer = (root / "photos.dvc").read_text()
    photo(root / "photos/label2/0.png", 2, 99)
    assert work(root, f"{engine} pack") == ["index", "pack"]
    assert 1 <= len(dict(batch_bytes(root).items() - whole.items())) <= 2
    assert (root / "photos.dvc").read_text() != pointer


@slow
def test_dvc_is_not_fooled_by_a_committed_override(root, origin):
    shell(root, "snakemake --cores 8 train --config 'train={lr: 1e-2}'; dvc commit -f")
    assert work(root, DVC) == FROM_TRAIN
    assert same_weights(last_weights(root), last_weights(origin))


@slow
def test_packing_over_several_jobs_gives_the_same_bytes(root, origin):
    shutil.rmtree(root / "results/pack")
    output = shell(configure(root, pack={"jobs": 3}), SNAKEMAKE)
    assert "pack: job 2 packed" in output
    assert "pack: packed 0 of" in output
    assert batch_bytes(root) == batch_bytes(origin)
    assert not is_due(root)


@slow
@pytest.mark.parametrize(
    ("engine", "stop", "whole_group"),
    [
        (SNAKEMAKE, signal.SIGKILL, False),
        (SNAKEMAKE, signal.SIGINT, True),
        (DVC, signal.SIGKILL, True),
    ],
)
def test_a_stopped_run_carries_on_to_the_same_bits(root, undisturbed, engine, stop, whole_group):
    process = start(configure(root, train=LONGER), f"{engine} train")
    wait_for(lambda: any(root.glob("results/archive/*")) and snapshots(root), process)
    (os.killpg if whole_group else os.kill)(process.pid, stop)
    output = process.communicate(timeout=120)[0]
    assert stop == signal.SIGKILL or "with a snapshot" in output
    assert "carrying on after epoch" in shell(root, f"{engine} train")
    assert same_weights(last_weights(root), undisturbed)


LONGER = {"epoch_size": 400, "epochs": 8}


@pytest.fixture(scope="session")
def undisturbed(origin, tmp_path_factory):
    root = shutil.copytree(origin, tmp_path_factory.mktemp("undisturbed") / "copy")
    shell(configure(root, train=LONGER), "pipeline-alex train")
    return last_weights(root)


@slow
def test_any_stage_mends_the_lock_file_of_a_killed_dvc(root):
    (root / ".dvc/tmp/rwlock").write_text("")
    shell(root, "pipeline-alex index")
    assert work(root, DVC) == []


@slow
def test_a_second_run_is_refused_under_either_engine(root):
    process = start(configure(root, train={"epochs": 9999}), SNAKEMAKE)
    try:
        wait_for(lambda: any(path.name[5:9] >= "0003" for path in snapshots(root)), process)
        for engine in (SNAKEMAKE, DVC, "pipeline-alex pack --fresh"):
            assert f"holds this project: process {process.pid}" in shell(root, engine, fails=True)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@slow
def test_a_bad_setting_stops_snakemake_with_one_message(root):
    output = shell(configure(root, train={"epoch": 3}), SNAKEMAKE, fails=True)
    assert output.count("train.epoch is not a setting. Did you mean train.epochs?") == 1


@slow
def test_the_daily_workflow_in_the_docs_runs(root):
    """Every `sh` block of the page, in order."""
    blocks = re.findall(
        r"```sh\n(.*?)```", (REPOSITORY / "docs/workflow.md").read_text(), re.DOTALL
    )
    output = shell(root, "\n".join(blocks))
    assert "train: lr 0.001 -> 0.0003" in output
    assert "test.recall_at_1" in output
    shown = json.loads(shell(root, "dvc exp show --json"))
    runs = [
        rev["data"]
        for commit in shown
        for e in commit.get("experiments") or []
        for rev in e["revs"]
    ]
    rates = {run["params"]["config/config.yaml"]["data"]["train"]["lr"] for run in runs}
    assert rates == {0.002, 0.004, 0.008}
    assert all(run["metrics"]["results/evaluate/summary.json"]["data"]["test"] for run in runs)
    page = (root / "dvc_plots/index.html").read_text()
    assert all(name in page for name in ("train_loss", "val_score", "same item"))


@slow
def test_the_repository_draws_its_demo_and_warns_about_other_images(tmp_path, origin):
    for name in ("profiles", "config"):
        shutil.copytree(REPOSITORY / name, tmp_path / name)
    shutil.copy(REPOSITORY / "Snakefile", tmp_path)
    assert "pipeline-alex init" in shell(
        tmp_path, f"snakemake -n --config 'images={origin}/photos'"
    )
    shell(tmp_path, SNAKEMAKE)
    assert_learnt(tmp_path)


def test_both_engines_and_the_package_name_the_same_stages():
    from pipeline_alex.engine import table

    stages = yaml.safe_load((REPOSITORY / "dvc.yaml").read_text())["stages"]
    reads = {
        name: tuple(d.removeprefix("results/") for d in s.get("deps", ()))
        for name, s in stages.items()
    }
    assert reads == {name: stage.reads + stage.after for name, stage in table.STAGES.items()}
    rules = "".join(path.read_text() for path in REPOSITORY.glob("workflow/rules/*"))
    names = re.findall(r"^rule (\w+):", rules, re.MULTILINE)
    assert set(names) == {*reads, *table.SUBJOBS}
    assert re.findall(r'engine.script\("(\w+).py"', rules) == names
    assert {path.stem for path in REPOSITORY.glob("workflow/scripts/*.py")} == set(names)
