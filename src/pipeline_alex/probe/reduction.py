"""Reducing each feature source to a few hundred dimensions, so that every later step is cheap.

A feature map first gets its channel and spatial projections. Then each source is centred, and a
wide one is cut to its principal components.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from pipeline_alex.linear.pca import MAX_DIMENSIONS, Pca
from pipeline_alex.models.features import Block, FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.projection import MapProjection, feature_shapes
from pipeline_alex.packing.packed import Split
from pipeline_alex.probe.map_projection import fit_map_projections
from pipeline_alex.records import Record

_COMPONENTS = 768
_MAP_PROJECTION_IMAGES = 600
_PCA_IMAGES = 2000


class Basis(Record):
    """One source's centring and PCA."""

    mean: Tensor
    components: Tensor  # (D, K)

    @classmethod
    def fit(cls, features: Tensor) -> "Basis":
        mean, dimensions = features.mean(dim=0), features.shape[1]
        if dimensions <= MAX_DIMENSIONS:
            return cls(mean=mean, components=torch.eye(dimensions))
        return cls(mean=mean, components=Pca.fit(features - mean, _COMPONENTS).components)

    def with_random_directions(self) -> "Basis":
        """Few images span too little of a source, so a random projection stands in for the rest.

        Otherwise new products would lose what sets them apart.
        """
        dimensions, kept = self.components.shape
        if kept == dimensions or kept >= _COMPONENTS // 2:
            return self
        count = _COMPONENTS - kept
        others = torch.randn(dimensions, count, generator=torch.Generator().manual_seed(0))
        others -= self.components @ (self.components.T @ others)
        return self.replace(components=torch.cat([self.components, others / count**0.5], dim=1))

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.components


class Reduction(Record):
    """The fitted steps for each source, and what they give for the images."""

    map_projections: list[tuple[Tensor, Tensor] | None]  # of channels and of positions
    bases: list[Basis]
    features: dict[str, Tensor]  # of each split's first images, all sources side by side

    @property
    def widths(self) -> list[int]:
        return [basis.components.shape[1] for basis in self.bases]

    def of(self, split: str) -> Tensor:
        return self.features.get(split, torch.empty(0, sum(self.widths)))

    def __call__(self, block: Block) -> Tensor:
        """The same steps, for other images."""
        steps = zip(self.map_modules(), self.bases, block, strict=True)
        return torch.cat([basis(project(source)) for project, basis, source in steps], dim=1)

    def map_modules(self) -> list[nn.Module]:
        return [MapProjection(*pair) if pair else nn.Identity() for pair in self.map_projections]


def reduce_features(
    network: Network,
    cache: FeatureCache,
    fitted_on: dict[Split, int],
    others: dict[Split, int | None],
    *,
    has_labels: bool,
) -> Reduction:
    """The values are sample sizes. If `has_labels`, the first split is the labelled one."""
    maps: list[nn.Module] = [nn.Identity() for _ in feature_shapes(network.each_tower)]
    if has_labels:
        train, sample_size = next(iter(fitted_on.items()))
        sample = _joined(cache.features(network, train, min(sample_size, _MAP_PROJECTION_IMAGES)))
        labels = torch.from_numpy(train.labels[: len(sample[0])])
        maps = fit_map_projections(sample, feature_shapes(network.each_tower), labels)

    def projected(split: Split, sample_size: int | None) -> Iterator[Block]:
        for block in cache.features(network, split, sample_size):
            yield [project(source) for project, source in zip(maps, block, strict=True)]

    counts = {split: min(sample_size, len(split)) for split, sample_size in fitted_on.items()}
    share = min(1.0, _PCA_IMAGES / sum(counts.values()))
    sample = _joined(
        block
        for split, count in counts.items()
        for block in projected(split, max(1, round(share * count)))
    )
    bases = [Basis.fit(source) for source in sample]
    if has_labels:
        bases = [basis.with_random_directions() for basis in bases]

    def reduced(block: Block) -> Tensor:
        return torch.cat([basis(source) for basis, source in zip(bases, block, strict=True)], dim=1)

    return Reduction(
        map_projections=[
            (each.channels, each.cells) if isinstance(each, MapProjection) else None
            for each in maps
        ],
        bases=bases,
        features={
            split.name: torch.cat([reduced(block) for block in projected(split, sample_size)])
            for split, sample_size in (others | fitted_on).items()
            if len(split)
        },
    )


def _joined(blocks: Iterable[Block]) -> Block:
    return [torch.cat(parts) for parts in zip(*blocks, strict=True)]
