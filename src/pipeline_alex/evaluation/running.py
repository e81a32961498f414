"""Running the trained model over the splits."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pipeline_alex.console import Progress
from pipeline_alex.models.features import (
    FeatureCache,
    chunks,
    collected,
    forward,
    network_chunk_size,
)
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Split
from pipeline_alex.scoring.outputs import Outputs


def run_model(
    network: Network, split: Split, cache: FeatureCache, sample_size: int | None = None
) -> Outputs:
    return Outputs.of(split, all_outputs(network, split, cache, sample_size))


def all_outputs(
    network: Network, split: Split, cache: FeatureCache, sample_size: int | None = None
) -> Tensor:
    """Also for the images that are not scored."""
    return collected(_parts(network, split, cache, sample_size), split.count(sample_size))


def every_output(
    network: Network, cache: FeatureCache, known: dict[str, Outputs]
) -> Iterator[Outputs]:
    """For all the images, in parts. A split that is `known` whole is not run again."""
    for outputs in known.values():
        split, start = outputs.split, 0
        if len(outputs.rows) == split.scored.sum():
            yield outputs
            continue
        for part in _parts(network, split, cache, None):
            yield Outputs.of(split, part, start)
            start += len(part)


@torch.no_grad()
def _parts(
    network: Network, split: Split, cache: FeatureCache, sample_size: int | None
) -> Iterator[Tensor]:
    device = cache.hardware.device
    if network.spec.projection:  # an encoder that stayed frozen has its features on disk
        for views in cache.views(network, split, sample_size):
            yield network.head(network.projection(torch.cat(views, dim=1).to(device))).cpu()
        return
    with Progress(f"scoring {split.name}", split.count(sample_size)) as progress:
        for _, span in split.spans(sample_size):
            passes = chunks(span, network_chunk_size(network.spec, device))
            yield collected((forward(network, split, rows, device) for rows in passes), len(span))
            progress.advance(len(span))
