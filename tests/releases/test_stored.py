"""What each release stored still opens. make_fixtures.py wrote the archives, at that release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import (
    batch_bytes,
    build,
    history,
    shell,
    stored,
    work_log,
    work_of,
)

import pipeline_alex
from pipeline_alex.models.encoders.speedrun import Speedrun

ARCHIVES = {p.name.removesuffix(".tar.xz"): p for p in Path(__file__).parent.glob("*.tar.xz")}
PROJECTS = ["match", "classify", "frozen", "tuned"]
MODELS = ["speedrun", "resnet", "dinov2", "vit", "clip", "siglip", "swin", "convnext"]
EACH_PROJECT = [
    *(("format1", name) for name in PROJECTS),
    ("format1-transformers-5.0", "tuned"),
    ("format2", "sized"),
    # Format 2 changed how a pretrained encoder's weights are named, which a fine-tuned run shows.
    pytest.param("format2", "tuned", marks=pytest.mark.slow),
]
REVISED = ["index", "pack", "evaluate"]  # the stages whose revision has risen since
# Processors round differently. A change of method moves these figures far more.
ROUNDING = 2e-3


def recorded(folder):
    return json.loads((folder / "recorded.json").read_text())


def assert_same_embeddings(folder, model, photos):
    found = pipeline_alex.load(folder / model, device="cpu").embed(
        sorted(photos.glob("*/0.png"))[:3]
    )
    np.testing.assert_allclose(found, recorded(folder)["embeddings"][model], atol=1e-4)


def assert_same_curve(root, expected, rounding=ROUNDING):
    for column, values in expected.items():
        found = [float(row[column]) for row in history(root) if row["train_loss"]]
        assert found == pytest.approx(values, rel=rounding)


def checked_out(folder, tmp_path):
    root = shutil.copytree(folder, tmp_path / "project")
    shell(root, "git init -q; git add -A; git commit -qm kept")
    return root


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("release", sorted(ARCHIVES))
def test_each_kind_of_encoder_gives_the_recorded_embeddings(releases, release, model):
    assert_same_embeddings(releases[release], f"{model}.pt", releases["format1"] / "match/photos")


def test_a_tagger_gives_the_recorded_tags(releases):
    folder = releases["format2"]
    model = pipeline_alex.load(folder / "tag.pt", device="cpu")
    found = model.predict(sorted(folder.glob("classify/photos/*/0.png")))
    expected = [pytest.approx(tags, abs=1e-3) for tags in recorded(folder)["tags"]]
    assert [dict(each.tags) for each in found] == expected


def test_the_format_2_archive_holds_cut_encoders_and_mixed_grids(releases):
    spec = stored(releases["format2"] / "sized")["spec"]
    assert all(tower["size"] and tower["cut"] for tower in spec["towers"])
    assert all(spec["mixed"])


@pytest.mark.parametrize(("release", "name"), EACH_PROJECT)
def test_a_projects_model_snapshots_and_batches_open(releases, release, name):
    folder = releases[release]
    files = [file for file in recorded(folder)["embeddings"] if file.startswith(f"{name}/")]
    assert len(files) >= 3
    for file in files:
        assert_same_embeddings(folder, file, folder / name / "photos")
    splits = [pipeline_alex.PackedImages(folder / name, s) for s in ("train", "val", "test")]
    assert sum(map(len, splits)) == len(list((folder / name).glob("photos/*/*")))
    assert splits[0][0][0].shape == (3, 32, 32)


@pytest.mark.parametrize(("release", "name"), EACH_PROJECT)
def test_a_run_carries_on_from_its_snapshot(releases, tmp_path, said, release, name):
    root = shutil.copytree(releases[release] / name, tmp_path / name)
    batches = batch_bytes(root)
    assert build(root) == REVISED
    assert batch_bytes(root) == batches
    assert build(root, train={"epochs": 4}) == ["train", "evaluate"]
    assert "train: carrying on after epoch 2, step 0" in said
    assert_same_curve(root, recorded(releases[release])["curves"][name])


def with_the_filters_of(project, adapt=Speedrun.adapt):
    """Processors pick different eigenvectors for equal eigenvalues. Any set whitens alike."""

    def adapted(encoder, images):
        adapt(encoder, images)
        pinned = stored(project)["weights"]["towers.0.encoder.whiten.weight"].flatten(1)
        own = encoder.whiten.weight.flatten(1)
        np.testing.assert_allclose(
            own.T @ own, pinned.T @ pinned, atol=0.005 * pinned.square().sum(0).max()
        )
        encoder.whiten.weight.copy_(pinned.view_as(encoder.whiten.weight))

    return adapted


# A frozen run starts from its linear probe, which a later release may fit better.
@pytest.mark.parametrize("name", [name for name in PROJECTS if name != "frozen"])
def test_training_from_the_photos_follows_the_pinned_loss_curve(
    releases, tmp_path, monkeypatch, name
):
    before = releases["format1"] / name
    monkeypatch.setattr(Speedrun, "adapt", with_the_filters_of(before))
    root = shutil.copytree(before, tmp_path / name, ignore=shutil.ignore_patterns("results", ".*"))
    build(root, "train", train={"epochs": 4})
    # A new net's first steps magnify rounding.
    assert_same_curve(root, recorded(releases["format1"])["curves"][name], 10 * ROUNDING)
    for file in ("pack/contents.json", "pack/manifest.csv", "index/entries.json"):
        assert (root / "results" / file).read_text() == (before / "results" / file).read_text()


@pytest.mark.slow
def test_an_upgraded_project_packs_and_trains_nothing_again(releases, tmp_path):
    root = checked_out(releases["format1"] / "match", tmp_path)
    assert "packed 0 of" in shell(root, "pipeline-alex upgrade; snakemake --cores 8")
    assert {line["stage"] for line in work_log(root)} == {*REVISED, "propose"}
    assert work_of(root, lambda: shell(root, "dvc repro")) == []
