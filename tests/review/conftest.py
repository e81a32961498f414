"""Projects whose images have few labels or none, on a tiny encoder."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from support import build, configure, model_of, new_project, photo, write_flat

from pipeline_alex import Catalogue
from pipeline_alex.review.assigned import read_assigned
from pipeline_alex.review.filing import FilingReview
from pipeline_alex.serving.batch import find_images
from pipeline_alex.serving.tables import write_assignments
from pipeline_alex.workspace import Project

ITEMS, EACH = 30, 3
FILED = Path("filed.csv")


@pytest.fixture(scope="session")
def start(encoders):
    def make(root, task, **index):
        train = {"model": encoders["dino"], "freeze": True, "epochs": 1}
        pack = {"size": [28, 28], "batch_size": 32}
        return configure(root, images="photos", task=task, train=train, pack=pack, index=index)

    return make


@pytest.fixture(scope="session")
def sorted_once(start, tmp_path_factory):
    root = start(tmp_path_factory.mktemp("flat"), "match")
    write_flat(root / "photos", ITEMS, EACH, studio=0.5)
    build(root)
    build(root, "propose")
    return root


@pytest.fixture
def flat(sorted_once, tmp_path):
    """A flat folder of products' photos, after its first run."""
    return shutil.copytree(sorted_once, tmp_path / "flat")


@pytest.fixture(scope="session")
def assigned_once(tmp_path_factory):
    """A shop of 90 products. Its week has another photo of 20, and three each of 4 new ones."""
    root, rows = tmp_path_factory.mktemp("week") / "shop", ["image,product,colour,name"]
    for item in range(90):
        for number, colour in enumerate(("Red", "Blue", "Green")):
            photo(root / f"photos/{item}x{number}.png", item, number, size=(16, 16))
            rows.append(f"{item}x{number}.png,{item:03},{colour},<b>Coat</b> {item}")
    (root / "photos/products.csv").write_text("\n".join(rows))
    week = [(item, 7) for item in range(20)] + [(i, n) for i in range(200, 204) for n in range(3)]
    for item, number in week:
        photo(root / f"new/{item}x{number}.png", item, number, size=(16, 16))
    index, train = {"val": 0.4, "test": 0.05}, {"model": "linear"}
    build(new_project(root, images="photos", index=index, train=train), "train")
    with chdir(root):
        write_assignments(Catalogue(model_of(root)), find_images([Path("new")]), FILED, 0.95, 3)
    return root


@pytest.fixture
def week(assigned_once, tmp_path, monkeypatch):
    monkeypatch.chdir(root := shutil.copytree(assigned_once, tmp_path / "shop"))
    return root


@pytest.fixture
def filing(week):
    """Starts `review filed.csv`."""
    return lambda table=FILED: FilingReview(
        Project.open(), Catalogue(model_of(week)), read_assigned(table)
    )
