"""A release answers as its project does, and is replaced only by what is no worse."""

import json
import os
import pickletools
import re
import shutil
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import requests
import torch
from support import (
    REPOSITORY,
    build,
    clear_feature_cache,
    contents,
    correct,
    metrics,
    model_of,
    new_project,
    photo,
    pixels,
    shell,
    start,
    stored,
    table,
    write_images,
)

import pipeline_alex
from pipeline_alex import Catalogue, PipelineError
from pipeline_alex.releasing import folder as folders
from pipeline_alex.releasing.release import release
from pipeline_alex.serving.live import Live
from pipeline_alex.serving.onnx_model import OnnxModel
from pipeline_alex.serving.torch_model import TorchModel
from pipeline_alex.workspace import Project

QUERIES = [pixels(item, 77) for item in (*range(0, 80, 5), 500, 501)]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A project, with its release in ../live."""
    root = tmp_path_factory.mktemp("released") / "shop"
    write_images(root / "photos", labels=90)
    shutil.copy(root / "photos/label1/0.png", root / "photos/label2/shared.png")
    index, train = {"val": 0.4, "test": 0.2}, {"model": "linear"}
    build(new_project(root, images="photos", index=index, train=train))
    with chdir(root):
        model = pipeline_alex.load(model_of(root))
        release(Project.open(), model, Path("../live"), None, "cpu", force=False)
    return root


@pytest.fixture
def shop(released, cli, tmp_path, monkeypatch):
    shutil.copytree(released.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "shop")
    return tmp_path / "shop"


@pytest.fixture
def live(shop):
    return shop.parent / "live"


def manifest_of(folder):
    return json.loads((folder / "release.json").read_text())


def changed_model(root, change):
    model = stored(root)
    change(model["weights"]["head.weight"])
    torch.save(model, root / "other.pt")
    return root / "other.pt"


def spoil(weight):
    weight[2:] = 0


def same_answers(first, second, queries=QUERIES):
    ours, theirs = first.assign(queries), second.assign(queries)
    assert [(a.label, a.decision) for a in ours] == [(a.label, a.decision) for a in theirs]
    assert [a.confidence for a in ours] == pytest.approx([a.confidence for a in theirs], abs=1e-3)
    return ours


def test_it_answers_as_its_project_does_with_no_project_at_hand(released, cli, tmp_path):
    folder = shutil.copytree(released.parent / "live", tmp_path / "moved")
    ours, theirs = Catalogue(folder), Catalogue(model_of(released))
    assert {"known", "new"} <= {one.decision for one in same_answers(ours, theirs)}
    [[match]] = ours.search(QUERIES[1], top=1)
    assert match.label == "label5"
    assert Path(match.path).parent == folder / "pictures"
    for name, model in (("ours", folder), ("theirs", model_of(released))):
        cli("similar", "--model", model, "--out", f"{name}.csv", "--top", 1)
    pairs = [[row["similar"] for row in table(tmp_path / f"{n}.csv")] for n in ("ours", "theirs")]
    assert pairs[0] == pairs[1]
    reported = metrics(released)["test"]["catalogue_recall_at_1"]
    card = (folder / "MODEL_CARD.md").read_text()
    assert f"| catalogue_recall_at_1 | {reported:.3f} |" in card
    assert "`unsure`" not in card


def test_its_runs_of_assign_count_in_its_project_and_leave_it_as_it_is(cli, shop, live):
    before, new = contents(live), shop.parent / "new"
    for item in range(60):
        photo(new / f"{item}.png", 500 + item)
    with chdir(live):
        cli("assign", new, "--model", ".", "--out", shop.parent / "filed.csv")
    assert (contents(live), "assign:" in cli("status").out) == (before, False)
    cli("assign", new, "--model", live, "--out", "filed.csv")
    assert "have moved from the report's. Of its last 60 photos" in cli("status").out


def test_it_holds_no_pickle_and_no_path_of_this_machine(released):
    files = contents(released.parent / "live")
    for archive in filter(zipfile.is_zipfile, list(files)):
        with zipfile.ZipFile(archive) as opened:
            files |= {archive / name: opened.read(name) for name in opened.namelist()}
    for path, data in files.items():
        for place in (released.parent, REPOSITORY, sys.prefix):
            assert os.fsencode(place) not in data, path
        if data.startswith(b"\x80"):
            with pytest.raises(ValueError, match=r"pickle|opcode"):
                list(pickletools.genops(data))
        if path.suffix == ".npy":
            assert b"|O" not in data.partition(b"\n")[0]


def test_a_worse_model_is_refused_with_both_scores_unless_forced(cli, shop, live):
    before, worse = contents(live), changed_model(shop, spoil)
    scores = json.loads(cli("compare", model_of(shop), worse, "--json").out)["scores"]
    lead = scores["catalogue_recall_at_1"]
    refusal = cli("release", live, "--model", worse, code=1).err
    assert f"is {lead['b']:.4f}, against {lead['a']:.4f}" in refusal
    assert contents(live) == before

    serving = Live(lambda: pipeline_alex.load(live), None)
    python_user, first = Catalogue(live), serving.now.model.name
    shutil.copy(worse, model_of(shop))
    serving.poll()
    assert serving.now.model.name == first
    cli("release", live, "--force")
    serving.poll()
    assert (serving.now.model.name, serving.problems) == (manifest_of(live)["name"], {})
    assert serving.now.model.name != first
    same_answers(serving.now.catalogue, Catalogue(worse))
    assert len(list(live.glob("*.onnx"))) == 1
    with pytest.raises(PipelineError, match="that of another model"):
        python_user.update()


def test_a_model_that_is_no_worse_is_scored_against_todays_catalogue_and_goes_in(
    cli, shop, live, released
):
    shutil.rmtree(live)
    cli("release", live, "--model", changed_model(shop, spoil))
    for number in range(3):
        photo(shop / f"photos/added/{number}.png", 700, number)
    said = cli("release", live, "--model", released.parent / "live").err
    assert "B is better, by more than noise" in said
    assert "added/0.png" in (shop / "results/pack/manifest.csv").read_text()
    assert Catalogue(live).assign(pixels(700, 77))[0].label == "added"
    same_answers(Catalogue(live), Catalogue(model_of(shop)))


def test_a_routine_release_does_not_undo_a_rollback(cli, shop, live, released):
    shutil.copy(changed_model(shop, lambda weight: weight.mul_(2)), model_of(shop))
    assert "within noise" in cli("release", live).err
    cli("release", live, "--model", released.parent / "live")
    before = contents(live)
    assert "was rolled back" in cli("release", live, code=1).err
    assert contents(live) == before


def test_an_older_checkout_cannot_take_corrections_or_photos_out(cli, shop, live, monkeypatch):
    older = shutil.copytree(shop, shop.parent / "older")
    correct(shop, "relabel,label3/0.png,label4")
    photo(shop / "photos/added/0.png", 700)
    build(shop, "index")
    assert "(1 added, 0 removed, 1 relabelled)" in cli("release", live).err
    monkeypatch.chdir(older)
    assert "has 1 correction that" in cli("release", live, code=1).err
    shutil.rmtree(older / "photos")
    assert "1 correction and 1 photo" in cli("release", live, code=1).err
    monkeypatch.chdir(shop)
    (shop / "config/corrections.csv").write_text("action,target,value\n")
    build(shop, "index")
    assert "(0 added, 0 removed, 1 relabelled)" in cli("release", live).err


def test_models_that_cannot_be_compared_leave_the_release_as_it_is(cli, shop, live):
    before, other = contents(live), changed_model(shop, lambda weight: weight.mul_(2))
    for number in range(2):
        photo(shop.parent / f"few/label1/{number}.png", 1, number)
    refusal = cli("release", live, "--model", other, "--images", "../few", code=1).err
    assert "cannot be compared" in refusal
    assert contents(live) == before


@pytest.mark.parametrize("model", [[], ["--model", "../live"]], ids=["project", "release"])
def test_the_same_model_embeds_only_what_is_new(cli, shop, live, monkeypatch, model):
    embedded, before = [], contents(live)
    for kind in (TorchModel, OnnxModel):
        embed = kind.embed_known_pixels
        monkeypatch.setattr(
            kind, "embed_known_pixels", lambda s, x, f=embed: embedded.append(len(x)) or f(s, x)
        )
    assert "is up to date" in cli("release", live, *model).err
    assert (contents(live), embedded) == (before, [])

    catalogue = Catalogue(live)
    (live / "pictures/mine.jpg").write_text("not the release's")
    photo(shop / "photos/added/0.png", 700)
    correct(shop, "exclude,label3/0.png,")
    clear_feature_cache()
    assert "the same model" in cli("release", live, *model).err
    assert embedded == [1]
    assert catalogue.update()
    assert catalogue.assign(pixels(700, 77))[0].label == "added"
    pictures = {str(path) for path in (live / "pictures").iterdir()}
    assert pictures == {*map(catalogue.index.path_of, catalogue.index.entries)} | {
        str(live / "pictures/mine.jpg")
    }


def test_an_export_that_disagrees_with_torch_is_not_put_in_place(cli, shop, live, monkeypatch):
    before, embed = contents(live), OnnxModel.embed_pixels
    monkeypatch.setattr(OnnxModel, "embed_pixels", lambda self, x: embed(self, x) + 0.01)
    other = changed_model(shop, lambda weight: weight.mul_(2))
    assert "differ by 0.01" in cli("release", live, "--model", other, "--force", code=1).err
    assert contents(live) == before


def test_after_an_interruption_at_any_step_the_folder_holds_one_whole_release(
    cli, shop, live, monkeypatch
):
    photo(shop / "photos/added/0.png", 700)
    correct(shop, "exclude,label3/0.png,")
    seen, names = [], {manifest_of(live)["name"]}

    def observed(change):
        def step(path, *arguments, **options):
            done = change(path, *arguments, **options)
            index = Catalogue(live).index
            assert all(Path(index.path_of(entry)).is_file() for entry in index.entries)
            seen.append((manifest_of(live)["name"], "added" in index.labels))
            return done

        return step

    def watched(*arguments, put=folders.put_in_place):
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", observed(Path.replace))
            patch.setattr(Path, "unlink", observed(Path.unlink))
            put(*arguments)

    monkeypatch.setattr("pipeline_alex.releasing.release.put_in_place", watched)
    cli("release", live)
    assert set(seen) == {(*names, False), (manifest_of(live)["name"], True)}


def test_a_half_copied_release_is_named_and_taken_up_once_it_is_whole(cli, shop, live, tmp_path):
    serving = Live(lambda: pipeline_alex.load(live), None)
    [model] = live.glob("*.onnx")
    whole = model.read_bytes()
    model.write_bytes(whole[:-1])
    (live / "release.json").touch()
    serving.poll()
    assert f"{model} is missing or damaged" in serving.problems["model"]
    assert "add --force" in cli("release", live, code=1).err
    model.write_bytes(whole)
    serving.poll()
    assert serving.problems == {}
    (live / "release.json").write_text(json.dumps(manifest_of(live) | {"format": 2}))
    assert "Upgrade pipeline-alex" in cli("similar", "--model", live, "--out", "s.csv", code=1).err


@pytest.mark.parametrize(
    ("place", "cause"),
    [("config", "holds no release"), ("photos/live", "among your images"), ("other.pt", "exists")],
)
def test_a_users_folder_is_never_written_to(cli, shop, place, cause):
    changed_model(shop, spoil)
    before = contents(shop)
    assert cause in cli("release", place, code=1).err
    assert contents(shop) == before


def test_a_clone_with_only_the_batches_assigns_and_releases(cli, shop, live, released, capsys):
    for name in ("photos", ".pipeline-alex", "results/index"):
        shutil.rmtree(shop / name)
    queries = [*QUERIES, released / "photos/label1/0.png"]
    whole = Catalogue(model_of(released))
    assert same_answers(Catalogue(model_of(shop)), whole, queries)[-1].confidence <= 0.5
    clear_feature_cache()
    capsys.readouterr()
    assert "embedded" not in cli("release", live).err
    same_answers(Catalogue(live), whole, queries)
    correct(shop, "exclude,label3/0.png,")
    assert "no raw images" in cli("release", live, code=1).err


def test_an_unmounted_disk_is_not_taken_for_a_clone(cli, shop):
    catalogue = Catalogue(model_of(shop))
    shutil.rmtree(shop / "photos")
    with pytest.raises(PipelineError, match="does not exist"):
        catalogue.update()
    (shop / "photos").mkdir()
    assert "is empty" in cli("similar", "--out", "s.csv", code=1).err


def test_a_catalogue_is_that_of_the_project_that_the_model_lies_in(released, finished, monkeypatch):
    monkeypatch.chdir(finished["match"])
    assert len(Catalogue(model_of(released)).labels) == 90


@pytest.mark.slow
def test_a_classifier_and_its_catalogue_are_released(cli, finished, tmp_path, monkeypatch):
    monkeypatch.chdir(root := shutil.copytree(finished["classify"], tmp_path / "shop"))
    cli("release", "../live")
    ours, theirs = map(pipeline_alex.load, ("../live", model_of(root)))
    np.testing.assert_allclose(ours.outputs(QUERIES), theirs.outputs(QUERIES), atol=1e-4)
    np.testing.assert_allclose(ours.embed(QUERIES), theirs.embed(QUERIES), atol=1e-4)
    found = json.loads(cli("compare", "../live", model_of(root), "--json").out)["scores"]["top1"]
    assert found["a"] == found["b"] == pytest.approx(metrics(root)["test"]["top1"])
    assert Catalogue(ours).search(QUERIES[0])[0][0].label == "label0"


@pytest.mark.slow
def test_the_dockerfiles_commands_serve_it_from_a_new_environment_with_no_torch(released, tmp_path):
    folder = shutil.copytree(released.parent / "live", tmp_path / "live")
    steps = dict(re.findall(r"^(RUN|CMD) (.*)", (folder / "Dockerfile").read_text(), re.MULTILINE))
    shell(tmp_path, f"{sys.executable} -m venv env")
    own = {"PATH": f"{tmp_path}/env/bin:/usr/bin:/bin", "PYTHONPATH": "", "PIP_COMPILE": "0"}
    shell(folder, steps["RUN"], **own)
    assert not re.search("torch|transformers|snakemake|dvc", shell(folder, "pip list", **own))

    query = photo(tmp_path / "new/dress.png", 5, 77)
    command = (
        " ".join(json.loads(steps["CMD"])).replace("8000", "0").replace("0.0.0.0", "127.0.0.1")
    )
    lines = start(folder, command, PIPELINE_ALEX_TOKEN="a-long-enough-secret", **own).stdout
    address = next(found[0] for line in lines if (found := re.search(r"http://\S+:\d+", line)))
    client = requests.Session()
    client.headers["Authorization"] = "Bearer a-long-enough-secret"
    reply = client.post(f"{address}/search", files={"image": query.read_bytes()})
    best = reply.json()["results"][0]
    assert best["label"] == "label5"
    assert manifest_of(folder)["name"] in reply.headers.values()
    for route in ("", "docs", "metrics", best["picture"]):
        assert client.get(f"{address}/{route}").ok

    before = contents(folder)
    for words in (
        "assign new --out filed.csv",
        f"assign new --out other.csv --catalogue {released}/photos",
        "search new --draw found.png",
        "similar --out similar.csv",
        "embed new --out new.npz",
    ):
        shell(tmp_path, f"pipeline-alex {words} --model live", **own)
    assert table(tmp_path / "filed.csv")[0]["label"] == "label5"
    code = "import pipeline_alex as p; print(p.Catalogue(p.load('live')).assign('new/dress.png'))"
    assert "label5" in shell(tmp_path, f'python -c "{code}"', **own)
    refusal = shell(released, "pipeline-alex similar --out s.csv", fails=True, **own)
    assert "only what a release runs on" in refusal
    assert contents(folder) == before
    shutil.rmtree(tmp_path / "env")
