"""What the rest of the product asks of an encoder."""

import copy
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from pipeline_alex.models.spec import Size

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    """Normalised images `(N, 3, H, W)` in, features `(N, D)` out."""

    # In 0-to-1 pixels. Without a mean of its own, an encoder gets the mean training image.
    mean: Sequence[float] | None = None
    std: Sequence[float] = (0.25, 0.25, 0.25)
    smallest = 1  # side, in pixels
    # How many layers `layers` can return as feature maps.
    depth = 0
    # Images are scaled to this first, where patches or fixed shapes call for it.
    input_size: Size | None = None

    def layers(self, images: Tensor, wanted: Sequence[int | None]) -> list[Tensor]:
        """A feature map `(N, C, h, w)` for each number in `wanted`, and the output for None."""
        return [self(images)]

    def cut_after(self, layer: int) -> "Encoder":
        """One that lacks what comes after that layer, and shares this one's weights."""
        return self

    def twin(self) -> Self:
        """New modules around the same memory. Moving one to a device leaves the other in place."""
        parameters = {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in self.parameters()}
        return copy.deepcopy(self, parameters | {id(buffer): buffer for buffer in self.buffers()})

    def resized_parameters(self) -> list[nn.Parameter]:
        """Position embeddings that every forward pass interpolates to the input's size."""
        return []

    def stored_names(self) -> dict[str, str]:
        """For each weight that a library may rename between versions, the name that files use."""
        return {}

    def is_derived(self, name: str) -> bool:
        """Whether a stored tensor is one that this version of the library works out by itself."""
        return False

    def adapt(self, images: Tensor) -> None:
        """See some training images once, before the first step."""


def nearest_multiple(size: Size, unit: int) -> Size:
    return max(1, round(size[0] / unit)) * unit, max(1, round(size[1] / unit)) * unit


class Resize(nn.Module):
    """Antialiased bilinear scaling as two products, which every device and ONNX can run."""

    rows: Tensor
    columns: Tensor

    def __init__(self, size: Size, wanted: Size) -> None:
        super().__init__()
        for name, length, cells in zip(("rows", "columns"), size, wanted, strict=True):
            pixels = torch.eye(length)[None, None]
            weights = nn.functional.interpolate(
                pixels, (length, cells), mode="bilinear", antialias=True
            )
            self.register_buffer(name, weights[0, 0], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.rows.T @ (images @ self.columns)


class MapPool(nn.Module):
    """Adaptive average pooling as two products, which every device and ONNX can run."""

    rows: Tensor
    columns: Tensor

    def __init__(self, size: Sequence[int], pooled_size: Sequence[int]) -> None:
        super().__init__()
        self.idle = tuple(size) == tuple(pooled_size)
        for name, length, cells in zip(("rows", "columns"), size, pooled_size, strict=True):
            weights = nn.functional.adaptive_avg_pool1d(torch.eye(length), cells)
            self.register_buffer(name, weights, persistent=False)

    def forward(self, feature_map: Tensor) -> Tensor:
        return feature_map if self.idle else self.rows.T @ feature_map @ self.columns
