"""A model's outputs for the images of a split that count."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.console import Progress
from pipeline_alex.data.packed import Split
from pipeline_alex.models.features import FeatureCache, chunk_size, chunks, collected, forward
from pipeline_alex.models.network import Network


@dataclass(frozen=True)
class Outputs:
    split: Split
    rows: NDArray[np.int64]  # which of the split's images
    values: Tensor

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.split.labels[self.rows]

    @property
    def variants(self) -> NDArray[np.int64]:
        return self.split.variants[self.rows]


def scored(split: Split, values: Tensor) -> Outputs:
    """`values` has a row for each of the split's first images."""
    rows = np.flatnonzero(split.scored[: len(values)])
    return Outputs(split, rows, values if len(rows) == len(values) else values[rows])


@torch.no_grad()
def run_model(
    network: Network, split: Split, cache: FeatureCache, about: int | None = None
) -> Outputs:
    device = cache.hardware.device
    if network.spec["projection"]:  # an encoder that stayed frozen has its features on disk
        features = cache.projected(network, split, about, rough=split.folder.name == "train")
        return scored(split, network.head(features.to(device)).cpu())
    count = split.sample_size(about)

    def parts() -> Iterator[Tensor]:
        with Progress(f"scoring {split.folder.name}", count) as progress:
            for rows in chunks(range(count), chunk_size(split.size, device)):
                yield forward(network, split, rows, device)
                progress.advance(len(rows))

    return scored(split, collected(parts(), count))
