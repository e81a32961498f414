"""An encoder with its preprocessing, giving features from some of its layers.

Each is a feature source: the encoder's pooled output, or the feature map of one layer.
"""

import math

import torch
from torch import Tensor, nn

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.device import is_device_error, memory_format
from pipeline_alex.models.encoders.encoder import Encoder, MapPool, Resize
from pipeline_alex.models.spec import Size, TowerSpec
from pipeline_alex.models.weights import fixed_images
from pipeline_alex.models.windows import crop_batch, inside

LUMA = (0.299, 0.587, 0.114)


class Tower(nn.Module):
    """It is built on the CPU, around an encoder that no other tower has."""

    offset: Tensor
    scale: Tensor
    luma: Tensor

    def __init__(self, spec: TowerSpec, encoder: Encoder, size: Size, crop: Size) -> None:
        super().__init__()
        if spec.cut:
            encoder = encoder.cut_after(max(layer or 0 for layer in spec.layers))
        self.spec, self.encoder, self.size, self.crop = spec, encoder, size, crop
        self.layers = spec.layers
        own_mean = None if encoder.mean is None else torch.tensor(encoder.mean) * 255
        self.register_buffer("offset", torch.zeros(*size, 3) if own_mean is None else own_mean)
        self.register_buffer("scale", 1 / (255 * torch.tensor(encoder.std)))
        self.register_buffer("luma", torch.tensor(LUMA)[:, None].repeat(1, 3), persistent=False)
        self.input_size = encoder.input_size or spec.size or crop
        self.resize = Resize(crop, self.input_size) if spec.size else None
        shapes = layer_shapes(encoder, spec.size or crop, self.layers, spec.encoder.name)
        pooled_sizes = [_pooled_size(shape, spec.grid_numbers) for shape in shapes]
        self.pools = nn.ModuleList(
            MapPool(shape[1:], pooled) if pooled else nn.Identity()
            for shape, pooled in zip(shapes, pooled_sizes, strict=True)
        )
        self.widths = [
            shape[0] * math.prod(pooled) for shape, pooled in zip(shapes, pooled_sizes, strict=True)
        ]

    def use_mean_image(self, mean: Tensor) -> None:
        if self.encoder.mean is None:
            self.offset.copy_(mean.permute(1, 2, 0))

    def normalised(
        self, pixels: Tensor, windows: Tensor | None = None, padded: bool = False
    ) -> Tensor:
        """Crops `(N, h, w, 3)` from 0 to 255, to the encoder's input. No windows means centred."""
        images, offset = pixels.to(torch.float32, copy=True), self.offset
        if self.spec.grey:
            images = images @ self.luma
        # A whole row of each constant: a CPU cannot vectorise over three channels.
        if offset.ndim == 1:
            offset = offset.repeat(self.crop[1], 1)
        elif windows is None:
            offset = centre(offset[None], self.crop)
        else:
            offset = crop_batch(offset[None], torch.zeros_like(windows[:, 0]), windows, self.crop)
        images.sub_(offset).mul_(self.scale.repeat(self.crop[1], 1))
        if padded and windows is not None:
            images.mul_(inside(windows, self.crop, self.size))
        images = images.permute(0, 3, 1, 2)  # channels_last, with no copy
        if self.input_size != self.crop and self.resize:
            images = self.resize(images)
        elif self.input_size != self.crop:
            images = nn.functional.interpolate(images, self.input_size, mode="bilinear")
        return images.contiguous(memory_format=memory_format(images.device))

    def forward(self, images: Tensor, mirror_average: bool = False) -> list[Tensor]:
        sources = self._sources(images)
        if mirror_average:
            sources = [
                (a + b) / 2 for a, b in zip(sources, self._sources(images.flip(3)), strict=True)
            ]
        return (
            [nn.functional.normalize(source) for source in sources] if self.spec.unit else sources
        )

    def _sources(self, images: Tensor) -> list[Tensor]:
        sources = []
        for pool, layer in zip(self.pools, self.encoder.layers(images, self.layers), strict=True):
            source = pool(layer).flatten(1).float()
            if layer.ndim == 4 and self.spec.root:
                # A signed square root, finite in slope.
                source = source * (source.abs() + 1e-4).rsqrt()
            sources.append(source)
        return sources


def centre(images: Tensor, crop: Size) -> Tensor:
    top, left = (images.shape[1] - crop[0]) // 2, (images.shape[2] - crop[1]) // 2
    return images[:, top : top + crop[0], left : left + crop[1]]


@torch.no_grad()
def layer_shapes(
    encoder: Encoder, crop: Size, layers: list[int | None], name: str
) -> list[tuple[int, ...]]:
    if beyond := [layer for layer in layers if layer is not None and layer >= encoder.depth]:
        raise PipelineError(
            f"train.views: {name} has no layer {beyond[0]}. It has {encoder.depth}, counted from 0."
        )
    blank = torch.zeros(1, 3, *(encoder.input_size or crop))
    try:
        return [tuple(layer.shape[1:]) for layer in encoder.eval().layers(blank, layers)]
    except (RuntimeError, AssertionError, ValueError) as error:
        if is_device_error(error):
            raise
        raise PipelineError(
            f"train.model: {name} cannot take images of {crop[0]}×{crop[1]} ({error}). "
            "Change pack.size."
        ) from error


def is_hierarchical(encoder: Encoder, crop: Size, name: str) -> bool:
    """Whether the layers shrink, as in a convolutional net and not in a ViT."""
    if encoder.depth < 3:
        return False
    first, last = layer_shapes(encoder, crop, [0, encoder.depth - 1], name)
    return first[1:] != last[1:]


@torch.no_grad()
def can_truncate(encoder: Encoder, crop: Size, layers: list[int]) -> bool:
    """Some families treat whichever layer comes last differently, and some fail without theirs."""
    if max(layers) >= encoder.depth:
        return False
    images = fixed_images(encoder.input_size or crop).permute(0, 3, 1, 2) / 128 - 1
    try:
        whole = encoder.eval().layers(images, layers)
        cut = encoder.cut_after(max(layers)).layers(images, layers)
    except Exception as error:  # each library has kinds of its own
        if is_device_error(error):
            raise
        return False
    return all(a.equal(b) for a, b in zip(whole, cut, strict=True))


def _pooled_size(shape: tuple[int, ...], max_values: int) -> tuple[int, ...]:
    """The largest size, in the layer's proportions, that keeps within so many values."""
    shrink = min(1.0, math.sqrt(max_values / math.prod(shape)))
    return tuple(max(1, int(side * shrink)) for side in shape[1:])
