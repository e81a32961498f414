"""What the test images give without any learning: raw pixels, and the untrained encoder."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.encode import chunk_size, collected, encode
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.probe.networks import NetworkFactory
from pipeline_alex.probe.sources import sources_of
from pipeline_alex.tasks.parts import Evaluator, Scores, SplitFeatures
from pipeline_alex.workspace import Project

TEST_IMAGES = 10_000  # a larger test split is sampled
_THUMBNAIL = 32
_MAX_DIMENSIONS = (1 << 26) // TEST_IMAGES


def baseline_scores(
    project: Project,
    data: Packed,
    model: Checkpoint,
    network: Network,
    cache: FeatureCache,
    evaluator: Evaluator,
) -> dict[str, Scores]:
    scores = {"chance": evaluator.chance()}
    if not project.config.evaluate.baselines:
        return scores
    scores["raw_pixels"] = evaluator.baseline(pixel_features, TEST_IMAGES)
    is_fitted = bool(model.spec.projection)
    if not (is_fitted and (project.config.train.is_frozen or not model.epoch)):
        try:
            untrained = NetworkFactory(project, data).network(
                sources_of(network), for_probe=is_fitted
            )
        except PipelineError as error:
            log.warning(f"the untrained encoder is not scored. {error}")
            return scores
        network = cache.hardware.place(untrained)
    scores["untrained_encoder"] = evaluator.baseline(encoder_features(network, cache), TEST_IMAGES)
    return scores


def pixel_features(split: Split, sample_size: int) -> Tensor:
    scale = min(1.0, _THUMBNAIL / max(split.size))
    size = max(1, round(split.size[0] * scale)), max(1, round(split.size[1] * scale))

    def shrink(pixels: Tensor) -> Tensor:
        return adaptive_avg_pool2d(pixels.permute(0, 3, 1, 2).float(), size).flatten(1)

    rows, cpu = range(split.count(sample_size)), torch.device("cpu")
    return encode(shrink, split.take, rows, cpu, chunk_size(split.size, cpu))


def encoder_features(network: Network, cache: FeatureCache) -> SplitFeatures:
    def features(split: Split, sample_size: int) -> Tensor:
        blocks = cache.features(network, split, sample_size)
        parts = (_count_sketch(torch.cat(block, dim=1)) for block in blocks)
        return collected(parts, split.count(sample_size))

    return features


def _count_sketch(features: Tensor) -> Tensor:
    """Sums with random signs, which keep cosines within about 0.01 and memory bounded."""
    dimensions = features.shape[1]
    if dimensions <= _MAX_DIMENSIONS:
        return features
    signs = torch.randint(2, (dimensions,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    buckets = torch.arange(dimensions) % _MAX_DIMENSIONS
    return torch.zeros(len(features), _MAX_DIMENSIONS).index_add_(1, buckets, features * signs)
