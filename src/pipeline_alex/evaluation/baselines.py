"""What the test images give without any learning: raw pixels, and the untrained encoder."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from pipeline_alex.data.packed import Packed, Split
from pipeline_alex.evaluation.outputs import scored
from pipeline_alex.models.features import FeatureCache, chunk_size, chunks, collected, forward
from pipeline_alex.models.network import Network
from pipeline_alex.scoring.classification import class_scores
from pipeline_alex.scoring.retrieval import retrieve
from pipeline_alex.tasks.task import label_means

TEST_IMAGES = 10_000  # a larger test split is sampled
_THUMBNAIL = 32
_MOST_NUMBERS = 1 << 26

Features = Callable[[Split, int], Tensor]


def pixel_features(split: Split, about: int) -> Tensor:
    scale = min(1.0, _THUMBNAIL / max(split.size))
    size = max(1, round(split.size[0] * scale)), max(1, round(split.size[1] * scale))

    def shrink(pixels: Tensor) -> Tensor:
        return adaptive_avg_pool2d(pixels.permute(0, 3, 1, 2).float(), size).flatten(1)

    parts = _each_chunk(shrink, split, about, torch.device("cpu"))
    return collected(parts, split.sample_size(about))


def encoder_features(network: Network, cache: FeatureCache) -> Features:
    def joined(pixels: Tensor) -> Tensor:
        return torch.cat(network.eval().views(pixels), dim=1)

    def features(split: Split, about: int, width: int) -> Tensor:
        if all(tower.spec["unit"] for tower in network.each_tower):
            views = cache.views(network, split, about, rough=split.folder.name == "train")
            batches: Iterable[Tensor] = (torch.cat(batch, dim=1) for batch in views)
        else:
            batches = _each_chunk(joined, split, about, cache.hardware.device)
        parts = (_folded(batch, width) for batch in batches)
        return collected(parts, split.sample_size(about))

    return partial(features, width=_MOST_NUMBERS // TEST_IMAGES)


def _folded(features: Tensor, width: int) -> Tensor:
    """Sums with random signs, which keep cosines within about 0.01 and memory bounded."""
    count = features.shape[1]
    if count <= width:
        return features
    signs = torch.randint(2, (count,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return torch.zeros(len(features), width).index_add_(
        1, torch.arange(count) % width, features * signs
    )


def _each_chunk(
    function: Callable[[Tensor], Tensor], split: Split, about: int, device: torch.device
) -> Iterable[Tensor]:
    rows = range(split.sample_size(about))
    for part in chunks(rows, chunk_size(split.size, device)):
        yield forward(function, split, part, device)


def baseline(features: Features, data: Packed, train_images: int) -> dict[str, float]:
    """Matching searches by cosine, about the mean. Classifying takes the nearest class mean."""
    test = scored(data["test"], features(data["test"], TEST_IMAGES))
    if data.task == "match":
        centred = test.values - test.values.mean(dim=0)
        return retrieve(centred, test.labels, test.variants).scores() | {"images": len(test.rows)}
    train = features(data["train"], min(train_images, TEST_IMAGES))
    labels, centre = torch.from_numpy(data["train"].labels[: len(train)]), train.mean(dim=0)
    means = normalize(label_means(train - centre, labels, len(data.names)))
    scores = class_scores((test.values - centre) @ means.T, test.labels)
    return {"top1": scores["top1"], "top5": scores["top5"], "images": len(test.rows)}
