"""Projects whose images have few labels or none, on a tiny encoder."""

import shutil

import pytest
from support import build, configure, write_flat

ITEMS, EACH = 30, 3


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
