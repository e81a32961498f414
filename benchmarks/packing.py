"""Packing and loading against their peers.

`pack`, `add` and `load` count CPU seconds on one core. `cores` goes by the clock, so it needs
idle cores.
"""

import os
import shutil
import time
from functools import partial

import hickle
import numpy as np
import torch
from measuring import (
    absolute,
    argument_parser,
    fastest_of_each,
    scratch_folder,
    timed,
    write_config,
)
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder

from pipeline_alex.config.schema import Augment
from pipeline_alex.engine.runner import bring_up_to_date
from pipeline_alex.machine import keep_freed_memory
from pipeline_alex.models.encoders.built_in import BUILT_IN
from pipeline_alex.models.spec import EncoderSpec, TowerSpec
from pipeline_alex.models.tower import Tower
from pipeline_alex.models.transfer import Transfer
from pipeline_alex.packing.packed import Packed
from pipeline_alex.training.loader import PixelFeed
from pipeline_alex.training.sampler import Minibatch
from pipeline_alex.workspace import Project

CORES = os.sched_getaffinity(0)
PARTS = ["pack", "cores", "add", "load"]
LARGE_PHOTOS = 64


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


def product(root, images, cores=1):
    """Index, pack and mean, in a new project."""
    # The copies are all near duplicates, which real photos are not, so that search is left off.
    pack = {"size": [256, 256], "resize": "stretch", "near_duplicates": False, "batch_size": 128}
    os.sched_setaffinity(0, sorted(CORES)[:cores])
    bring_up_to_date(Project.open(write_config(root, images, pack=pack)), "mean")


def compare_packing(title, images, files, root):
    ours, theirs, limit = fastest_of_each(
        lambda: product(root, images),
        lambda: theano_way(files, root),
        lambda: decode_only(files),
        clock=time.process_time,
        before=lambda: emptied(root),
    )
    print(
        f"{title}: {len(files) / ours:.0f} images/s, {theirs / ours:.2f} times the Theano way, "
        f"{limit / ours:.2f} of decoding alone"
    )


def compare_cores(title, images, root):
    one, two = fastest_of_each(
        lambda: product(root, images, 1),
        lambda: product(root, images, 2),
        before=lambda: emptied(root),
    )
    print(f"{title}: two cores {one / two:.2f} times one")


def compare_adding(title, images, files, root):
    """Repacking after 10 new photos, with and without copying the others from their batches."""
    emptied(root)
    product(root, images)
    seconds = []
    for may_copy in (True, False):
        for number, file in enumerate(files[:10]):
            added = file.with_name(f"added-{may_copy}-{number}.jpg")
            added.write_bytes(file.read_bytes() + added.name.encode())
        if not may_copy:
            shutil.rmtree(root / ".pipeline-alex/batches")
        seconds.append(timed(product, root, images)[1])
    for added in images.glob("*/added-*"):
        added.unlink()
    copying, decoding = seconds
    print(f"{title}: adding 10 takes {copying:.1f} s, or {decoding:.1f} s if batches are decoded")


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def compare_loading(images, count, root):
    emptied(root)
    product(root, images)
    torch.set_num_threads(1)
    split = Packed(root / "results/pack")["train"]
    cpu, random = torch.device("cpu"), np.random.default_rng(0)
    feed, encoder = PixelFeed(split, Augment(crop=(227, 227)), cpu), BUILT_IN["linear"]((227, 227))
    encoder.mean = (0.5, 0.5, 0.5)
    named = EncoderSpec(kind="built-in", name="linear", details={})
    spec = TowerSpec(
        encoder=named, grey=False, layers=[None], root=False, unit=False, grid_numbers=1
    )
    tower = Tower(spec, encoder, (256, 256), (227, 227))

    def ours(finish):
        for indices in np.array_split(random.permutation(len(split)), len(split) // 32):
            arrays = feed.gather(Minibatch(0, 0, indices, random, 1, True), slice(None))
            finish(*feed.inputs(Transfer(arrays, cpu).arrived()))

    def peer(*finish):
        crop = transforms.Resize((256, 256)), transforms.RandomCrop(227)
        steps = transforms.Compose([*crop, transforms.RandomHorizontalFlip(), *finish])
        for _ in torch.utils.data.DataLoader(ImageFolder(images, steps), 32, shuffle=True):
            pass

    keep_freed_memory()  # as `train` does; the peer gains by it too
    forms = {
        "uint8, as a GPU is fed": (lambda *_: None, [transforms.PILToTensor()]),
        "normalised floats": (
            tower.normalised,
            [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)],
        ),
    }
    for form, (finish, steps) in forms.items():
        mine, theirs = fastest_of_each(
            partial(ours, finish), partial(peer, *steps), clock=time.process_time
        )
        rate = len(split) / mine
        ratio = rate / (count / theirs)
        print(f"loading 227 crops as {form}: {rate:,.0f} images/s, {ratio:.1f} times ImageFolder")


def main(scratch, options):
    originals, root = sorted(options.images.rglob("*.jpg")), scratch / "project"
    for number, original in enumerate(originals[:8]):
        Image.open(original).resize((3000, 4000)).save(scratch / f"{number}.jpg", quality=90)
    sets = {
        "photos": (originals, options.photos),
        "12 megapixels": (sorted(scratch.glob("*.jpg")), LARGE_PHOTOS),
    }
    for title, (sources, count) in sets.items():
        files = write_copies(scratch / title, sources, count)
        if "pack" in options.parts:
            compare_packing(title, scratch / title, files, root)
        if "cores" in options.parts:
            compare_cores(title, scratch / title, root)
        if "add" in options.parts:
            many = scratch / f"many {title}"
            compare_adding(title, many, write_copies(many, sources, options.photos), root)
    if "load" in options.parts:
        compare_loading(scratch / "photos", options.photos, root)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("images", type=absolute, help="a folder of JPEGs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--photos", type=int, default=1500, help="how many copies of them to pack")
    options = parser.parse_args()
    with scratch_folder() as folder:
        main(folder, options)
