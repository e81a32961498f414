"""Finding the channels and cells of a grid that tell labels apart.

A grid has far more numbers than there are images. But each image shows every channel in many
cells, and every cell in many channels, so a few hundred images settle each of the two well.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.projection import Mix, Shape, view_shapes
from pipeline_alex.packing.packed import Split
from pipeline_alex.scoring.algebra import eigen, label_means, main_directions

MIX_IMAGES = 600
_FEWEST_CHANNELS, _MOST_CELLS = 64, 96
_CHANNEL_SHRINKAGE, _CELL_SHRINKAGE = 0.1, 1.0  # in units of the mean variance within a label


def mixes_of(network: Network, split: Split, cache: FeatureCache, most: int) -> list[nn.Module]:
    """One for each view. Only the fine grids of a view with a size of its own are changed."""
    sized = [bool(tower.spec.size) for tower in network.each_tower for _ in tower.layers]
    if not any(sized):
        return [nn.Identity() for _ in sized]
    batches = cache.views(network, split, min(most, MIX_IMAGES))
    views = [torch.cat(parts) for parts in zip(*batches, strict=True)]
    labels = torch.from_numpy(split.labels[: len(views[0])]).unique(return_inverse=True)[1]
    return [
        _mix(view, shape, labels) if fine and shape[1] > 1 else nn.Identity()
        for view, shape, fine in zip(views, view_shapes(network.each_tower), sized, strict=True)
    ]


def mixed(batches: Iterable[list[Tensor]], mixes: list[nn.Module]) -> Iterator[list[Tensor]]:
    return ([mix(view) for mix, view in zip(mixes, views, strict=True)] for views in batches)


def _mix(view: Tensor, shape: Shape, labels: Tensor) -> Mix:
    total = view - view.mean(dim=0)
    within = total - label_means(total, labels, int(labels.max()) + 1)[labels]
    total, within = (part.unflatten(1, shape).mT for part in (total, within))  # (N, cells, C)
    channels = _axes(total, within, max(_FEWEST_CHANNELS, shape[0] // 4), _CHANNEL_SHRINKAGE)
    total, within = (total @ channels).mT, (within @ channels).mT  # (N, kept, cells)
    cells = _axes(total, within, _MOST_CELLS, _CELL_SHRINKAGE)
    length = (total @ cells).flatten(1).norm(dim=1).mean().clamp(min=1e-6)
    return Mix((channels / length).contiguous(), cells.contiguous())


def _axes(total: Tensor, within: Tensor, count: int, shrinkage: float) -> Tensor:
    """Along the last dimension: whitened within labels, and then those that vary most."""
    total, within = total.flatten(0, 1), within.flatten(0, 1)
    variances, directions = eigen(within.T @ within)
    variances = variances.clamp(min=0) + 1e-10
    whitening = directions * (variances / variances.mean() + shrinkage).rsqrt()
    return whitening @ main_directions(whitening.T @ (total.T @ total) @ whitening, count)
