"""Packing and loading on one core, against their peers: packing.py FOLDER_OF_JPEGS"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import hickle
import numpy as np
import torch
import torchvision
from measuring import fastest, write_config
from PIL import Image
from torchvision import transforms

from pipeline_alex.config.schema import Augment
from pipeline_alex.engine.runner import bring_up_to_date
from pipeline_alex.models.encoders.built_in import BUILT_IN
from pipeline_alex.models.spec import EncoderSpec, TowerSpec
from pipeline_alex.models.tower import Tower
from pipeline_alex.packing.packed import Packed
from pipeline_alex.training.loader import PixelFeed, Transfer
from pipeline_alex.training.sampler import Sample
from pipeline_alex.workspace import Project

CORES = os.sched_getaffinity(0)


def write_copies(folder, originals, count):
    """Bytes after the end of a JPEG make it a distinct file."""
    for number in range(count):
        path = folder / str(number % 4) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(originals[number % len(originals)].read_bytes() + str(number).encode())
    return sorted(folder.glob("*/*"))


def theano_way(files, out):
    total = np.zeros((3, 256, 256))
    for start in range(0, len(files), 256):
        batch = np.zeros((3, 256, 256, len(files[start : start + 256])), np.uint8)
        for place, file in enumerate(files[start : start + 256]):
            image = Image.open(file).convert("RGB").resize((256, 256), Image.Resampling.BILINEAR)
            batch[..., place] = np.asarray(image).transpose(2, 0, 1)
        hickle.dump(batch, out / f"{start}.hkl")
        total += batch.sum(axis=3)


def decode_only(files):
    for file in files:
        Image.open(file).load()


def product(root, images, cores):
    shutil.rmtree(root, ignore_errors=True)
    # The copies are all near duplicates, which real photos are not, so that search is left off.
    pack = {"size": [256, 256], "resize": "stretch", "near_duplicates": False, "batch_size": 128}
    os.sched_setaffinity(0, sorted(CORES)[:cores])
    bring_up_to_date(Project.open(write_config(root, images, pack=pack)), "mean")


def compare_packing(title, images, files, root):
    ours = fastest(lambda: product(root, images, 1), 2)
    theirs, limit = (
        fastest(lambda: theano_way(files, root), 2),
        fastest(lambda: decode_only(files), 2),
    )
    two = fastest(lambda: product(root, images, 2), 2)
    print(
        f"{title}: {len(files) / ours:.0f} images/s, {theirs / ours:.2f} times the Theano way, "
        f"{limit / ours:.2f} of decoding alone; two cores {ours / two:.2f} times one"
    )


def compare_loading(images, root):
    os.sched_setaffinity(0, sorted(CORES)[:1])
    torch.set_num_threads(1)
    split, cpu, random = (
        Packed(root / "results/pack")["train"],
        torch.device("cpu"),
        np.random.default_rng(0),
    )
    feed, encoder = PixelFeed(split, Augment(crop=(227, 227)), cpu), BUILT_IN["linear"]((227, 227))
    encoder.mean = (0.5, 0.5, 0.5)
    named = EncoderSpec(kind="built-in", name="linear", details={})
    spec = TowerSpec(
        encoder=named, grey=False, layers=[None], root=False, unit=False, grid_numbers=1
    )
    tower = Tower(spec, encoder, (256, 256), (227, 227))

    def ours():
        for indices in np.array_split(random.permutation(len(split)), len(split) // 32):
            arrays = feed.gather(Sample(0, 0, indices, random, 1, True), slice(None))
            tower.normalised(*feed.inputs(Transfer(arrays, cpu).arrived()))

    steps = [
        transforms.Resize((256, 256)),
        transforms.RandomCrop(227),
        transforms.RandomHorizontalFlip(),
    ]
    steps += [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    folder = torchvision.datasets.ImageFolder(images, transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(folder, 32, shuffle=True)
    rate, peer = (
        len(split) / fastest(ours),
        len(folder) / fastest(lambda: sum(1 for _ in loader), 1),
    )
    print(f"loading 227 crops as floats: {rate:,.0f} images/s, {rate / peer:.1f} times ImageFolder")


with tempfile.TemporaryDirectory() as name:
    scratch, originals = Path(name), sorted(Path(sys.argv[1]).rglob("*.jpg"))
    compare_packing(
        "photos", scratch / "a", write_copies(scratch / "a", originals, 1500), scratch / "pa"
    )
    for number, original in enumerate(originals[:8]):
        Image.open(original).resize((3000, 4000)).save(scratch / f"{number}.jpg", quality=90)
    large = write_copies(scratch / "b", sorted(scratch.glob("*.jpg")), 64)
    compare_packing("enlarged to 12 megapixels", scratch / "b", large, scratch / "pb")
    compare_loading(scratch / "a", scratch / "pa")
