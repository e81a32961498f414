import numpy as np
import pytest
from PIL import Image
from support import build, new_project

COLUMNS = ["colour", "shape", "extra"]


def write_shop(folder, glare=100):
    """Faint tints tell the tags, a band for each column, under strong patches of light."""
    folder.mkdir(parents=True)
    rows, truth = [",".join(["path", "product", *COLUMNS])], {}
    for product, photo in np.ndindex(100, 2):
        random = np.random.default_rng(product)
        colour, shape, has = random.integers(3), random.integers(2), random.random(2) < 0.5
        tint = np.zeros((4, 4, 3))
        tint[0], tint[1] = np.roll((20, -10, -10), colour), np.multiply((12, 0, -12), 2 * shape - 1)
        tint[2:] = np.multiply.outer(2 * has - 1, (0, 12, -12))[:, None]
        light = np.random.default_rng([product, photo, 1]).uniform(-glare, glare, (4, 4, 1))
        image = Image.fromarray((128 + light + tint).astype(np.uint8))
        image.resize((16, 16), Image.Resampling.NEAREST).save(
            folder / (name := f"{product}-{photo}.png")
        )
        extras = [extra for extra, on in zip(("belt", "<b>zip"), has, strict=True) if on]
        cells = [("red", "green", "blue")[colour], ("hat", "cap")[shape], "|".join(extras)]
        truth[name] = dict(zip(COLUMNS, cells, strict=True))
        rows.append(",".join([name, f"p{product}", cells[0] * (product % 10 > 0), *cells[1:]]))
    (folder / "table.csv").write_text("\n".join(rows))
    return truth


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The folder, and each photo's true cells. Every tenth product's colour is left blank."""
    folder = tmp_path_factory.mktemp("shop") / "photos"
    return folder, write_shop(folder)


@pytest.fixture
def plain_shop(tmp_path):
    """The same in even light, which an encoder with random weights can read."""
    write_shop(tmp_path / "photos", glare=25)
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def tag_project(shop):
    def make(root, pack=None, **train):
        train = {"epochs": 10, "batch_size": 16, "dropout": 0} | train
        index = {"columns": {"label": COLUMNS}}
        return new_project(root, "tag", shop[0], index=index, train=train, pack=pack or {})

    return make


@pytest.fixture(scope="session")
def tagged(tmp_path_factory, tag_project):
    build(root := tag_project(tmp_path_factory.mktemp("tag")))
    return root
