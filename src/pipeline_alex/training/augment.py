"""Random crops, mirrors and colours: drawn with numpy, applied on the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.config.schema import Augment
from pipeline_alex.models.spec import Size
from pipeline_alex.models.tower import LUMA

_GREY_AXIS_TURN = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)


def draw_windows(
    settings: Augment,
    size: Size,
    indices: NDArray[np.int64],
    epoch: int,
    random: np.random.Generator,
) -> NDArray[np.int64]:
    """`(N, 3)`: top, left and whether mirrored."""
    crop, pad = settings.crop or size, settings.pad
    low, high = (-pad, -pad, 0), (size[0] - crop[0] + pad, size[1] - crop[1] + pad, 1)
    count = 1 if settings.per_batch else len(indices)
    windows = random.integers(low, high, (count, 3), endpoint=True)
    windows = np.repeat(windows, len(indices) // count, axis=0)
    if settings.alternate:
        windows[:, 2] = (indices + epoch) % 2
    windows[:, 2] *= settings.mirror
    return windows


def draw_colours(strength: float, count: int, random: np.random.Generator) -> NDArray[np.float32]:
    """`(N, 4, 3)`: a matrix for RGB rows, and an offset. At 1, any hue may become any other."""
    angle, saturation, contrast, brightness = strength * random.uniform(-1, 1, (4, count, 1, 1))
    cos, sin = np.cos(np.pi * angle), np.sin(np.pi * angle)
    hue = cos * np.eye(3) + sin * _GREY_AXIS_TURN + (1 - cos) / 3
    grey = np.array(LUMA)[:, None].repeat(3, axis=1)
    gain = 1 + 0.4 * contrast
    matrix = hue @ (grey + (1 + saturation) * (np.eye(3) - grey)) * gain
    offset = (128 * (1 - gain) + 40 * brightness).repeat(3, axis=2)
    return np.concatenate([matrix, offset], axis=1).astype(np.float32)


def recolour(pixels: Tensor, colours: Tensor) -> Tensor:
    flat = torch.baddbmm(colours[:, 3:], pixels.flatten(1, 2).float(), colours[:, :3])
    return flat.clamp_(0, 255).view(pixels.shape)
