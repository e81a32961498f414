"""What an engineer would write instead: timm, ImageFolder, and pytorch-metric-learning to match.

It fine-tunes, keeps the epoch that is best on val, and saves its outputs for the test images.
The images are in train, val (or validation) and test folders. The defaults were the best on val
among those that take about 15 minutes on 2 cores.
"""

import argparse
import copy
import os
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from pytorch_metric_learning import distances, losses, samplers
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

TUNED = {
    "classify": {"side": 160, "epochs": 5, "lr": 3e-3},
    "match": {"side": 118, "epochs": 8, "lr": 3e-3},
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def loaders(options):
    folders = {path.name[:3]: path for path in options.images.iterdir()}
    width, height = Image.open(next(folders["tra"].glob("*/*"))).size
    aspect = height / width if options.task == "match" else 1
    size = [round(options.side * aspect**power) for power in (0.5, -0.5)]
    finish = [
        transforms.ToTensor(),
        transforms.Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    ]
    plain = transforms.Compose([transforms.Resize(size), *finish])
    ratio = (0.9 / aspect, 1.1 / aspect) if options.task == "match" else (3 / 4, 4 / 3)
    changes = [
        transforms.RandomResizedCrop(size, (0.85 if options.task == "match" else 0.5, 1), ratio),
        transforms.RandomHorizontalFlip(),
    ]
    if options.task == "match":
        changes += [transforms.ColorJitter(0.3, 0.3), transforms.RandomGrayscale(0.5)]
    train = ImageFolder(folders["tra"], transforms.Compose(changes + finish))
    sampler = torch.utils.data.RandomSampler(train)
    if options.task == "match":
        sampler = samplers.MPerClassSampler(train.targets, 2, options.batch, len(train))
    # On a CPU, workers would only take cores from the model.
    workers = min(8, os.cpu_count()) if DEVICE == "cuda" else 0
    spread = {"num_workers": workers, "persistent_workers": workers > 0}
    return (
        DataLoader(train, options.batch, sampler=sampler, drop_last=True, **spread),
        *(DataLoader(ImageFolder(folders[name], plain), 64) for name in ("val", "tes")),
    )


def outputs_of(model, images):
    fast = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
    with torch.autocast(DEVICE, torch.bfloat16, enabled=fast):
        return model(images.to(DEVICE, memory_format=torch.channels_last)).float()


@torch.no_grad()
def answers(model, loader):
    outputs = [outputs_of(model.eval(), images).cpu() for images, _ in loader]
    return torch.cat(outputs), torch.tensor(loader.dataset.targets)


def score(task, outputs, labels):
    if task == "classify":
        return (outputs.argmax(dim=1) == labels).float().mean().item()
    name, nearest = "mean_average_precision_at_r", CustomKNN(distances.CosineSimilarity())
    calculator = AccuracyCalculator((name,), k="max_bin_count", knn_func=nearest)
    return calculator.get_accuracy(outputs, labels)[name]


def main(options):
    torch.manual_seed(0)
    train, val, test = loaders(options)
    width = 256 if options.task == "match" else len(train.dataset.classes)
    model = timm.create_model(options.model, pretrained=True, num_classes=width)
    model.to(DEVICE, memory_format=torch.channels_last)
    criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
    if options.task == "match":
        criterion = losses.SupConLoss(temperature=0.07)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, options.lr, options.epochs * len(train), pct_start=0.15
    )
    best = -1, None
    for _ in range(options.epochs):
        for images, labels in train:
            criterion(outputs_of(model.train(), images), labels.to(DEVICE)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if (found := score(options.task, *answers(model, val))) > best[0]:
            best = found, copy.deepcopy(model)
    print(f"best val score {best[0]:.3f}")
    outputs, labels = answers(best[1], test)
    np.savez(options.out, outputs=outputs, labels=labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TUNED)
    parser.add_argument("images", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--batch", type=int, default=64)
    for name, default in TUNED[parser.parse_known_args()[0].task].items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    main(parser.parse_args())
