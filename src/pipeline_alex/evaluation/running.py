"""The trained model's outputs for the splits."""

from collections.abc import Callable, Iterable, Iterator

from torch import Tensor

from pipeline_alex.models.encode import collected
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Split
from pipeline_alex.tasks.outputs import Outputs


def run_model(
    network: Network, split: Split, cache: FeatureCache, sample_size: int | None = None
) -> Outputs:
    return Outputs.of(split, all_outputs(network, split, cache, sample_size))


def all_outputs(
    network: Network, split: Split, cache: FeatureCache, sample_size: int | None = None
) -> Tensor:
    """Also for the images that are not scored."""
    rows = range(split.count(sample_size))
    return collected(cache.outputs(network, split, rows), len(rows))


def output_blocks(network: Network, cache: FeatureCache, split: Split) -> Iterator[Tensor]:
    return cache.outputs(network, split, range(len(split)))


def every_output(
    blocks_of: Callable[[Split], Iterable[Tensor]],
    splits: Iterable[Split],
    known: Iterable[Outputs],
) -> Iterator[Outputs]:
    """For all the images, in parts. A split that is `known` whole is not run again."""
    whole = {each.split: each for each in known if len(each.rows) == each.split.scored.sum()}
    for split in splits:
        if split in whole:
            yield whole[split]
            continue
        start = 0
        for part in blocks_of(split):
            yield Outputs.of(split, part, start)
            start += len(part)
