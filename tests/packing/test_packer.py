import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import batch_bytes, build, manifest, new_project, photo, pixels

from pipeline_alex import PipelineError
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.dataset.hashing import hash_file
from pipeline_alex.images.box import Box
from pipeline_alex.images.decode import Framing
from pipeline_alex.packing import mapping, originals, packer
from pipeline_alex.packing.assemble import find_near_duplicates, finish_batches
from pipeline_alex.packing.batching import plan_batches
from pipeline_alex.packing.manifest import describe_contents
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.sums import summed
from pipeline_alex.tasks import task_named


@pytest.fixture
def decoded(monkeypatch):
    """The files that packing decodes."""
    files = []

    def counting(root, entry, framing):
        files.append(entry.file)
        return originals.entry_pixels(root, entry, framing)

    monkeypatch.setattr(packer, "entry_pixels", counting)
    return files


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("accident", ["replaced", "cut short", "emptied", "gone"])
def test_a_file_that_changes_and_changes_back_leaves_no_trace(
    finished, tmp_path, monkeypatch, accident, cores
):
    root, pack_all = new_project(tmp_path), packer.Packer.pack_all
    path = root / "photos/label3/1.png"
    right, other = path.read_bytes(), photo(tmp_path / "other.png", 99).read_bytes()

    def during_a_sync(*arguments):
        path.unlink()
        if accident != "gone":
            path.write_bytes({"replaced": other, "cut short": right[:99], "emptied": b""}[accident])
        try:
            pack_all(*arguments)
        finally:
            path.write_bytes(right)

    with monkeypatch.context() as patch:
        patch.setattr(packer.Packer, "pack_all", during_a_sync)
        with pytest.raises(PipelineError, match=r"label3/1.png has changed since it was indexed"):
            build(root, "pack", cores=cores)
    build(root, "pack")
    assert batch_bytes(root) == batch_bytes(finished["match"])


def test_only_a_new_photo_is_decoded_and_the_batches_are_those_of_a_fresh_run(project, decoded):
    photo(project / "photos/label3/new.png", 3, 99)
    build(project, "pack")
    assert decoded == ["label3/new.png"]
    patched = batch_bytes(project)
    build(project, "pack", fresh=True)
    assert len(decoded) == 1 + len(manifest(project))
    assert batch_bytes(project) == patched


def test_a_damaged_batch_is_never_copied_from(project):
    for path in project.glob("results/pack/train/*A.hkl"):
        with path.open("r+b") as file:
            file.seek(-500, os.SEEK_END)
            file.write(bytes(range(250)))
    for label in range(24):
        photo(project / f"photos/label{label}/new.png", label, 99)
    build(project, "pack")
    patched = batch_bytes(project)
    build(project, "pack", fresh=True)
    assert batch_bytes(project) == patched


def test_each_box_of_a_photo_is_an_image_of_its_own(tmp_path):
    tiles = [pixels(label, size=(32, 32)) for label in (0, 1, 2, 0)]
    Image.fromarray(np.hstack(tiles)).save(tmp_path / "shelf.png")
    content, task = hash_file(str(tmp_path / "shelf.png")).stored(), task_named("classify")
    packing = packer.Packer(tmp_path, tmp_path / "out", Framing((32, 32)), task, tmp_path / "n")

    def packed(*places):
        entries = [
            Entry("shelf.png", str(n), "train", content=content, box=Box(32 * n, 0, 32, 32))
            for n in places
        ]
        for entry in entries:
            entry.shares_file = True
        done, _ = finish_batches(packing, plan_batches(entries, task, 8), 1)
        data = Packed(packing.folder, describe_contents(done, "", packing.framing))
        for row, label in enumerate(data["train"].labels):
            assert (data["train"].image(row) == tiles[int(data.names[label])]).all()
        near = [
            sorted(entry.label for entry in pair) for pair in find_near_duplicates(packing, done)
        ]
        return len(data["train"]), near, [entry.reason for entry in entries if not entry.used]

    assert packed(0, 1) == (2, [], [])
    assert packed(0, 2) == (2, [], [])
    outside = "its box (32×32 at 128, 0) lies outside the image (128×32)"
    assert packed(0, 1, 3, 4) == (3, [["0", "3"]], [outside])


def test_more_batches_are_read_than_can_be_open_at_once(finished, monkeypatch):
    folder = finished["match"] / "results/pack"
    split = Packed(folder)["train"]
    expected = split.take(range(len(split)))
    monkeypatch.setattr(mapping, "_MOST_MAPS", 1)
    split = Packed(folder)["train"]
    assert (split.take(range(len(split))) == expected).all()
    assert len(split._batches._maps) == 1 < len(split.files)


@given(st.sampled_from([1, 257, 258, 600]), st.sampled_from([0, 254, 255]))
def test_sums_of_bright_pixels_do_not_overflow(count, level):
    assert summed(np.full((2, count), level, np.uint8), 1).tolist() == [count * level] * 2
