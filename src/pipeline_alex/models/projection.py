"""The fixed linear map from a network's features to what its head sees."""

import math

import torch
from torch import Tensor, nn

from pipeline_alex.models.encoders.encoder import MapPool
from pipeline_alex.models.tower import Tower

Shape = tuple[int, int]  # a feature source's channels and spatial positions


def feature_shapes(towers: list[Tower]) -> list[Shape]:
    shapes = []
    for tower in towers:
        for width, pool in zip(tower.widths, tower.pools, strict=True):
            cells = pool.rows.shape[1] * pool.columns.shape[1] if isinstance(pool, MapPool) else 1
            shapes.append((width // cells, cells))
    return shapes


class MapProjection(nn.Module):
    """Projects a feature map's channels, and then its spatial positions (`cells`), to fewer."""

    channels: Tensor
    cells: Tensor

    def __init__(self, channels: Tensor, cells: Tensor) -> None:
        super().__init__()
        self.register_buffer("channels", channels)
        self.register_buffer("cells", cells)

    @property
    def shape(self) -> Shape:
        return self.channels.shape[1], self.cells.shape[1]

    def forward(self, source: Tensor) -> Tensor:
        feature_map = source.unflatten(1, (len(self.channels), len(self.cells)))
        return (self.channels.T @ feature_map @ self.cells).flatten(1)


class FactoredProjection(nn.Linear):
    """A `MapProjection` for each feature map, and then one matrix over all the sources.

    As a single matrix over the whole maps, it would be several times the encoders' size.
    """

    def __init__(self, shapes: list[Shape], projected: list[Shape | None], outputs: int) -> None:
        pairs = list(zip(shapes, projected, strict=True))
        super().__init__(sum(math.prod(kept or whole) for whole, kept in pairs), outputs)
        self.widths = [channels * cells for channels, cells in shapes]
        self.mixes = nn.ModuleList(
            MapProjection(*map(torch.zeros, whole, kept)) if kept else nn.Identity()
            for whole, kept in pairs
        )

    def forward(self, features: Tensor) -> Tensor:
        sources = zip(self.mixes, features.split(self.widths, dim=1), strict=True)
        return super().forward(torch.cat([project(source) for project, source in sources], dim=1))
