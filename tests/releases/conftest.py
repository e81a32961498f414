import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Each archive unpacked, by its name. Tests that change one take a copy."""
    folders = {}
    for path in Path(__file__).parent.glob("*.tar.xz"):
        name = path.name.removesuffix(".tar.xz")
        with tarfile.open(path) as archive:
            archive.extractall(
                folders.setdefault(name, tmp_path_factory.mktemp(name)), filter="data"
            )
    return folders
