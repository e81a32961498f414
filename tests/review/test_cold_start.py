import numpy as np
import pytest
from PIL import Image
from support import build, correct, photo, stored

from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe.cold_start import mean_thumbnail_correlation


def write_photos(root, studio, count=16):
    return [photo(root / f"photos/{n}.png", n, size=(64, 64), studio=studio) for n in range(count)]


def likeness(root):
    build(root, "pack", pack={"size": [64, 64]})
    return mean_thumbnail_correlation(Packed(root / "results/pack"))


@pytest.mark.parametrize("studio", [0, 0.6])
def test_likeness_is_the_mean_correlation_of_all_pairs(start, tmp_path, studio):
    paths = write_photos(start(tmp_path, "match"), studio)
    correlations = np.corrcoef([np.ravel(Image.open(path).convert("L")) for path in paths])
    expected = correlations[np.triu_indices(16, 1)].mean()
    assert likeness(tmp_path) == pytest.approx(expected, abs=1e-6)


def test_answers_leave_the_likeness_of_a_sampled_folder_as_it_was(start, tmp_path):
    write_photos(start(tmp_path, "match"), 0.4, count=300)
    before = likeness(tmp_path)
    correct(tmp_path, *(f"confirm,{n}.png,item{n // 2}" for n in range(40)))
    assert likeness(tmp_path) == before


@pytest.mark.parametrize(
    ("task", "studio", "candidates", "expected"),
    [
        ("match", 0.6, ["resnet", "dino"], {("resnet", "grid"), ("dino", "pooled")}),
        ("match", 0.6, ["resnet"], {("resnet", "grid")}),
        ("match", 0, ["resnet", "dino"], {("dino", "pooled")}),
        ("classify", 0.6, ["resnet", "dino"], {("dino", "pooled")}),
    ],
)
def test_grids_are_taken_only_to_match_photos_that_are_framed_alike(
    start, encoders, tmp_path, task, studio, candidates, expected
):
    write_photos(start(tmp_path, task), studio)
    correct(tmp_path, "confirm,0.png,a", "confirm,1.png,b")
    names = {encoders[name]: name for name in candidates}
    build(tmp_path, "train", train={"model": "auto", "candidates": list(names)})
    views = stored(tmp_path)["choice"]["views"]
    kinds = {(names[view["model"]], "grid" if "layer" in view else "pooled") for view in views}
    assert kinds == expected
