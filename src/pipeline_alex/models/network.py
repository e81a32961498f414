"""The whole model: uint8 pixels in, an embedding or class scores out."""

from typing import cast

import torch
from torch import Tensor, nn

from pipeline_alex.models.encoders import rebuild_encoder
from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.projection import MixedProjection, view_shapes
from pipeline_alex.models.spec import NetworkSpec
from pipeline_alex.models.tower import Tower, centre


class Network(nn.Module):
    """Towers, then the fixed projection that the fit solved for, then the head."""

    def __init__(self, spec: NetworkSpec, encoders: list[Encoder] | None = None) -> None:
        super().__init__()
        self.spec, self.framing, self.crop = spec, spec.framing, spec.crop
        encoders = encoders or [
            rebuild_encoder(tower.encoder, tower.size or self.crop) for tower in spec.towers
        ]
        self.towers = nn.ModuleList(
            Tower(tower, encoder, self.framing.size, self.crop)
            for tower, encoder in zip(spec.towers, encoders, strict=True)
        )
        width = sum(sum(tower.widths) for tower in self.each_tower)
        self.projection = (
            MixedProjection(view_shapes(self.each_tower), spec.mixed, spec.projection)
            if spec.mixed
            else _linear(width, spec.projection)
        ).requires_grad_(False)
        self.head = _linear(spec.projection or width, spec.head)

    @property
    def each_tower(self) -> list[Tower]:
        return cast(list[Tower], list(self.towers))

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        if self.spec.projection:
            self.towers.eval()  # the projection was solved for the stored batch-norm statistics
        return self

    def views(self, pixels: Tensor, windows: Tensor | None = None) -> list[Tensor]:
        """Training passes crops and their windows. Without windows, the centre is taken."""
        if windows is None:
            pixels = centre(pixels, self.crop)
        average = self.spec.mirror_average and windows is None
        return [
            view
            for tower in self.each_tower
            for view in tower(tower.normalised(pixels, windows, self.spec.padded), average)
        ]

    def forward(self, pixels: Tensor, windows: Tensor | None = None) -> Tensor:
        views = self.views(pixels, windows)
        features = views[0] if len(views) == 1 else torch.cat(views, dim=1)
        # Whitening magnifies rounding, so the last layers stay in float32.
        with torch.autocast(features.device.type, enabled=False):
            return self.head(self.projection(features))


def _linear(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs) if outputs else nn.Identity()
