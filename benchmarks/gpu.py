"""Speed on one GPU.

Training is set against a bare loop, and against timm with a DataLoader. Encoding frozen features is
set against a bare forward pass, and needs the two encoders, from the Hub or its cache. `--cifar`
also trains the speedrun recipe. `--device cpu` with small numbers measures the same on a CPU.
"""

import math
import shutil
import time
from collections import deque

import numpy as np
import timm
import torch
import torchvision
from measuring import (
    absolute,
    argument_parser,
    fastest_of_each,
    read_csv,
    read_metrics,
    scratch_folder,
    training_seconds,
    write_config,
)
from PIL import Image
from torchvision import transforms

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.engine.runner import bring_up_to_date
from pipeline_alex.machine import usable_cores
from pipeline_alex.models.device import find_hardware
from pipeline_alex.models.encode import chunk_size
from pipeline_alex.models.encoders.built_in import BUILT_IN
from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe.backbones import DINO_BASE, SIGLIP
from pipeline_alex.probe.networks import NetworkFactory
from pipeline_alex.project.init import read_recipe
from pipeline_alex.training.start import feature_cache
from pipeline_alex.workspace import Project

EPOCHS, CLASSES = 3, 10


def write_photos(folder, count, side):
    random = np.random.default_rng(0)
    for split, number in (("train", count), ("val", CLASSES), ("test", CLASSES)):
        for index in range(number):
            path = folder / split / str(index % CLASSES) / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            blocks = Image.fromarray(random.integers(256, size=(16, 16, 3), dtype=np.uint8))
            blocks.resize((side, side)).save(path)


def product_rate(root, images, model, side, crop, options):
    """The epochs after the first, validation of ten images included."""
    train = {"model": model, "pretrained": False, "epochs": EPOCHS, "device": options.device}
    train |= {"epoch_size": options.epoch_size}
    train |= {"batch_size": options.batch, "snapshot_every": 99, "augment": {"crop": [crop] * 2}}
    write_config(root, images, pack={"size": [side, side]}, train=train)
    bring_up_to_date(Project.open(root), "train")
    seconds = [float(row["seconds"]) for row in read_csv(root / "results/train/history.csv")]
    return options.epoch_size * (EPOCHS - 1) / (seconds[-1] - seconds[0])


def loop_rate(name, crop, batches, hardware, images):
    # The peers get the fastest kernels, where the product keeps to reproducible ones.
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, deterministic=False):
        return timed_loop(name, crop, batches, hardware, images)


def timed_loop(name, crop, batches, hardware, images):
    if name in BUILT_IN:
        encoder = BUILT_IN[name]((crop, crop), maxout=1, dropout=0.5)
        model = torch.nn.Sequential(encoder, torch.nn.Linear(512, CLASSES))
    else:
        model = timm.create_model(name, num_classes=CLASSES)
    optimizer, times = torch.optim.AdamW(hardware.place(model).parameters(), fused=True), []
    for _ in range(EPOCHS):
        for inputs, labels in batches:
            inputs = inputs.to(
                hardware.device, non_blocking=True, memory_format=torch.channels_last
            )
            with hardware.autocast():
                loss = torch.nn.functional.cross_entropy(
                    model(inputs), labels.to(hardware.device, non_blocking=True)
                )
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        times.append(time.perf_counter())
    return images * (EPOCHS - 1) / (times[-1] - times[0])


def compare(scratch, model, side, crop, options):
    hardware, images = find_hardware(options.device, "auto"), scratch / f"{model}-images"
    write_photos(images, options.images, side)
    product = product_rate(scratch / model, images, model, side, crop, options)
    ready = torch.randn(options.batch, 3, crop, crop, device=hardware.device)
    ready = ready.contiguous(memory_format=torch.channels_last)
    labels = torch.randint(CLASSES, (options.batch,), device=hardware.device)
    batches = [(ready, labels)] * (options.epoch_size // options.batch)
    bare = loop_rate(model, crop, batches, hardware, options.epoch_size)
    steps = transforms.RandomCrop(crop), transforms.RandomHorizontalFlip(), transforms.ToTensor()
    folder = torchvision.datasets.ImageFolder(images / "train", transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(
        folder,
        options.batch,
        sampler=torch.utils.data.RandomSampler(folder, num_samples=options.epoch_size),
        num_workers=usable_cores(),
        persistent_workers=True,
        pin_memory=options.device == "cuda",
    )
    peer = loop_rate(model, crop, loader, hardware, options.epoch_size)
    print(
        f"{model} at {crop}, on {hardware}: {product:,.0f} images/s, {product / bare:.2f} of a "
        f"bare loop, {product / peer:.2f} times timm with a DataLoader"
    )


def compare_encoding(root, backbone):
    """From the batch files to the cache on disk, with all of the encoder's feature sources."""
    project, size = Project.open(root), (224, 224)
    data, cache = Packed(project.results("pack")), feature_cache(project)
    hardware, split = cache.hardware, data["train"]
    layers = None, *backbone.map_layers
    sources = [FeatureSource(model=backbone.name, layer=layer, size=size) for layer in layers]
    network = hardware.place(NetworkFactory(project, data).network(sources))
    model, batch = network.each_tower[0].encoder.model, chunk_size(size, hardware.device)
    ready = torch.randn(batch, 3, *size, device=hardware.device)
    ready = ready.contiguous(memory_format=torch.channels_last)
    passes = math.ceil(len(split) / batch)

    def product():
        deque(feature_cache(project).features(network, split), maxlen=0)

    @torch.no_grad()
    def bare():
        with hardware.autocast():
            for _ in range(passes):
                last = model(pixel_values=ready).last_hidden_state
        last.sum().item()  # waits for the GPU

    def empty_the_cache():
        shutil.rmtree(cache.store.folder, ignore_errors=True)

    seconds = fastest_of_each(product, bare, repeats=2, before=empty_the_cache)
    rate, bare_rate = len(split) / seconds[0], passes * batch / seconds[1]
    print(
        f"encoding with {backbone.name}, on {hardware}: {rate:,.1f} images/s, "
        f"{rate / bare_rate:.2f} of a bare forward pass"
    )


def encoding(scratch, options):
    images = scratch / "encoding-images"
    write_photos(images, options.images, 224)
    root = write_config(scratch / "encoding", images, train={"device": options.device})
    bring_up_to_date(Project.open(root), "mean")
    for backbone in (DINO_BASE, SIGLIP):
        compare_encoding(root, backbone)


def training(scratch, options):
    compare(scratch, "convnet", side=36, crop=32, options=options)
    side, crop = (256, 224) if options.device == "cuda" else (72, 64)
    compare(scratch, "resnet18", side, crop, options)


PARTS = {"training": training, "encoding": encoding}

if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=5120)
    parser.add_argument("--epoch-size", type=int, default=51200, help="a multiple of --batch")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--cifar", type=absolute)
    options = parser.parse_args()
    with scratch_folder() as folder:
        for part in options.parts:
            PARTS[part](folder, options)
        if options.cifar:
            root = write_config(folder / "cifar", options.cifar, **read_recipe("speedrun"))
            bring_up_to_date(Project.open(root), "evaluate")
            top1 = read_metrics(root)["test"]["top1"]
            seconds = training_seconds(root)["total"]
            print(f"speedrun: test top-1 {top1:.3f} after {seconds:.1f} s of training")
