"""What people settled under each release still holds. make_reviewed.py wrote the archives."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import build, manifest, model_of, stored, work_of

import pipeline_alex
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.review.session import Review
from pipeline_alex.training.seen import seen_by
from pipeline_alex.workspace import Project

ARCHIVES = sorted((Path(__file__).parent / "reviewed").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def shop(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "shop"


def outcomes(root):
    facts = ("label", "split", "status", "scored")
    return {path: [row[fact] for fact in facts] for path, row in manifest(root).items()}


def test_the_model_and_the_questions_open_and_nothing_is_trained_again(shop):
    found = pipeline_alex.load(model_of(shop), device="cpu").embed(
        sorted(shop.glob("photos/*/0.png"))[:3]
    )
    recorded = json.loads((shop.parent / "recorded.json").read_text())["embeddings"]
    np.testing.assert_allclose(found, recorded, atol=1e-4)
    review = Review(Project.open(shop))
    assert review.open_questions(review.run)
    before = outcomes(shop)
    assert "train" not in build(shop, "train")
    assert outcomes(shop) == before


def test_its_splits_and_answers_outlast_a_rename_before_the_first_run(shop):
    before = outcomes(shop)
    renamed = [f"label{n}" for n in range(19)]
    for name in renamed:
        (shop / "photos" / name).rename(shop / "photos" / f"SKU-{name}")
    build(shop, "pack")
    expected = {
        f"SKU-{path}" if path.split("/")[0] in renamed else path: [
            f"SKU-{label}" if label in renamed else label,
            *rest,
        ]
        for path, (label, *rest) in before.items()
    }
    assert outcomes(shop) == expected


def test_a_clone_without_the_images_trains_on_its_batches(shop):
    shutil.rmtree(shop / "photos")
    assert work_of(shop, lambda: build(shop, "train", train={"lr": 0.01})) == ["train"]


@pytest.mark.parametrize("shop", ARCHIVES[1:], indirect=True, ids=lambda path: path.name)
def test_its_archive_and_its_downloads_open(shop):
    """Format 2 had no shared weights, and kept no downloads in the project."""
    (archived,) = shop.glob("results/archive/*/model.pt")
    assert any(isinstance(weight, str) for weight in stored(archived)["weights"].values())
    found = pipeline_alex.load(archived, device="cpu").embed(
        sorted(shop.glob("photos/*/0.png"))[:3]
    )
    recorded = json.loads((shop.parent / "recorded.json").read_text())["embeddings"]
    np.testing.assert_allclose(found, recorded, atol=1e-4)
    assert len(seen_by(Checkpoint.read(archived)).learnt.keys) > 20
    scan = Project.open(shop.with_name("feed")).scan
    scan.offline = True
    assert sum(content.is_image for content in scan.contents.values()) == 16


@pytest.mark.parametrize("shop", ARCHIVES[2:], indirect=True, ids=lambda path: path.name)
def test_its_filed_photos_keep_their_products_names_and_colours(shop):
    index = pipeline_alex.Catalogue(model_of(shop), shop).index
    filed = {entry.label: entry for entry in index.entries if entry.filed}
    assert {label: entry.source for label, entry in filed.items()} == {
        "new-0badcafe": "confirmed",
        "label9": "model-labelled",
    }
    assert filed["new-0badcafe"].columns == {"name": "Trail jacket", "colour": "Blue"}
