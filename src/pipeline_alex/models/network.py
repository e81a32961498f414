"""The whole model: uint8 pixels in, an embedding or class logits out."""

from typing import cast

import torch
from torch import Tensor, nn

from pipeline_alex.models.encoders import rebuild_encoder
from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.projection import FactoredProjection, feature_shapes
from pipeline_alex.models.spec import NetworkSpec
from pipeline_alex.models.tower import Tower, centre


class Network(nn.Module):
    """Towers give features. Then come the linear probe's fixed projection, and the head."""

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
            FactoredProjection(feature_shapes(self.each_tower), spec.mixed, spec.projection)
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
            self.towers.eval()  # the projection was fitted for the stored batch-norm statistics
        return self

    def features(self, pixels: Tensor, windows: Tensor | None = None) -> Tensor:
        """All sources side by side. Training passes crops and their windows; else the centre."""
        if windows is None:
            pixels = centre(pixels, self.crop)
        mirror_average = self.spec.mirror_average and windows is None
        sources = [
            source
            for tower in self.each_tower
            for source in tower(tower.normalised(pixels, windows, self.spec.padded), mirror_average)
        ]
        return sources[0] if len(sources) == 1 else torch.cat(sources, dim=1)

    def from_features(self, features: Tensor) -> Tensor:
        # Whitening magnifies rounding, so the last layers stay in float32.
        with torch.autocast(features.device.type, enabled=False):
            return self.head(self.projection(features))

    def forward(self, pixels: Tensor, windows: Tensor | None = None) -> Tensor:
        return self.from_features(self.features(pixels, windows))


def _linear(inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs) if outputs else nn.Identity()
