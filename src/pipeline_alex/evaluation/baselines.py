"""What the test images give without any learning: raw pixels, and the untrained encoder."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.features import FeatureCache, chunk_size, chunks, collected, forward
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.tasks.parts import Features, Judge, Scores
from pipeline_alex.training.builder import Builder
from pipeline_alex.training.fit.views import views_of
from pipeline_alex.workspace import Project

TEST_IMAGES = 10_000  # a larger test split is sampled
_THUMBNAIL = 32
_MOST_NUMBERS = 1 << 26


def baseline_scores(
    project: Project,
    data: Packed,
    model: Checkpoint,
    network: Network,
    cache: FeatureCache,
    judge: Judge,
) -> dict[str, Scores]:
    scores = {"chance": judge.chance()}
    if not project.config.evaluate.baselines:
        return scores
    scores["raw_pixels"] = judge.baseline(pixel_features, TEST_IMAGES)
    is_fitted = bool(model.spec.projection)
    if not (is_fitted and (project.config.train.is_frozen or not model.epoch)):
        try:
            untrained = Builder(project, data).network(views_of(network), unit=is_fitted)
        except PipelineError as error:
            log.warning(f"the untrained encoder is not scored. {error}")
            return scores
        network = cache.hardware.place(untrained)
    scores["untrained_encoder"] = judge.baseline(encoder_features(network, cache), TEST_IMAGES)
    return scores


def pixel_features(split: Split, sample_size: int) -> Tensor:
    scale = min(1.0, _THUMBNAIL / max(split.size))
    size = max(1, round(split.size[0] * scale)), max(1, round(split.size[1] * scale))

    def shrink(pixels: Tensor) -> Tensor:
        return adaptive_avg_pool2d(pixels.permute(0, 3, 1, 2).float(), size).flatten(1)

    parts = _each_chunk(shrink, split, sample_size, torch.device("cpu"))
    return collected(parts, split.count(sample_size))


def encoder_features(network: Network, cache: FeatureCache) -> Features:
    def joined(pixels: Tensor) -> Tensor:
        return torch.cat(network.eval().views(pixels), dim=1)

    def features(split: Split, sample_size: int, width: int) -> Tensor:
        if all(tower.spec.unit for tower in network.each_tower):
            views = cache.views(network, split, sample_size)
            batches: Iterable[Tensor] = (torch.cat(batch, dim=1) for batch in views)
        else:
            batches = _each_chunk(joined, split, sample_size, cache.hardware.device)
        parts = (_folded(batch, width) for batch in batches)
        return collected(parts, split.count(sample_size))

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
    function: Callable[[Tensor], Tensor], split: Split, sample_size: int, device: torch.device
) -> Iterable[Tensor]:
    rows = range(split.count(sample_size))
    for part in chunks(rows, chunk_size(split.size, device)):
        yield forward(function, split, part, device)
