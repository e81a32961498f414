"""Running the trained model over a split."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pipeline_alex.console import Progress
from pipeline_alex.models.features import FeatureCache, chunk_size, chunks, collected, forward
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Split
from pipeline_alex.scoring.outputs import Outputs


@torch.no_grad()
def run_model(
    network: Network, split: Split, cache: FeatureCache, sample_size: int | None = None
) -> Outputs:
    device = cache.hardware.device
    if network.spec.projection:  # an encoder that stayed frozen has its features on disk
        features = cache.projected(network, split, sample_size)
        return Outputs.of(split, network.head(features.to(device)).cpu())
    count = split.count(sample_size)

    def parts() -> Iterator[Tensor]:
        with Progress(f"scoring {split.name}", count) as progress:
            for rows in chunks(range(count), chunk_size(split.size, device)):
                yield forward(network, split, rows, device)
                progress.advance(len(rows))

    return Outputs.of(split, collected(parts(), count))
