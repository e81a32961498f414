"""The fixed linear map from a network's views to what its head sees."""

import torch
from torch import Tensor, nn

from pipeline_alex.models.encoders.encoder import GridPool
from pipeline_alex.models.tower import Tower

Shape = tuple[int, int]  # a view's channels and cells


def view_shapes(towers: list[Tower]) -> list[Shape]:
    shapes = []
    for tower in towers:
        for width, pool in zip(tower.widths, tower.pools, strict=True):
            cells = pool.rows.shape[1] * pool.columns.shape[1] if isinstance(pool, GridPool) else 1
            shapes.append((width // cells, cells))
    return shapes


class Mix(nn.Module):
    """Fewer channels and cells, each a weighted sum of a grid's own."""

    channels: Tensor
    cells: Tensor

    def __init__(self, channels: Tensor, cells: Tensor) -> None:
        super().__init__()
        self.register_buffer("channels", channels)
        self.register_buffer("cells", cells)

    @property
    def shape(self) -> Shape:
        return self.channels.shape[1], self.cells.shape[1]

    def forward(self, view: Tensor) -> Tensor:
        grid = view.unflatten(1, (len(self.channels), len(self.cells)))
        return (self.channels.T @ grid @ self.cells).flatten(1)


class MixedProjection(nn.Linear):
    """As one matrix over the fine grids, it would be several times the encoders' size."""

    def __init__(self, shapes: list[Shape], mixed: list[Shape | None], outputs: int) -> None:
        pairs = list(zip(shapes, mixed, strict=True))
        super().__init__(sum(a * b for a, b in (kept or whole for whole, kept in pairs)), outputs)
        self.widths = [channels * cells for channels, cells in shapes]
        self.mixes = nn.ModuleList(
            Mix(*map(torch.zeros, whole, kept)) if kept else nn.Identity() for whole, kept in pairs
        )

    def forward(self, features: Tensor) -> Tensor:
        views = zip(self.mixes, features.split(self.widths, dim=1), strict=True)
        return super().forward(torch.cat([mix(view) for mix, view in views], dim=1))
