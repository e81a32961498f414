"""Cutting a crop out of each image. A window is a row of (top, left, mirrored)."""

import torch
from torch import Tensor

from pipeline_alex.models.spec import Size


def _coordinates(windows: Tensor, crop: Size) -> tuple[Tensor, Tensor]:
    down, across = (torch.arange(side, device=windows.device) for side in crop)
    across = torch.where(windows[:, 2:] > 0, crop[1] - 1 - across, across)
    return windows[:, :1] + down, windows[:, 1:2] + across  # (N, h), (N, w)


def crop_batch(images: Tensor, which: Tensor, windows: Tensor, crop: Size) -> Tensor:
    """`images[which]`, each through its window, `(N, h, w, C)`. Edges repeat past the border."""
    _, height, width, channels = images.shape
    rows, columns = _coordinates(windows, crop)
    rows = rows.clamp(0, height - 1) + which[:, None] * height
    places = rows[:, :, None] * width + columns.clamp(0, width - 1)[:, None, :]
    return images.reshape(-1, channels).index_select(0, places.flatten()).view(*places.shape, -1)


def inside(windows: Tensor, crop: Size, size: Size) -> Tensor:
    """Which pixels of each crop lie on the image rather than its padding, `(N, h, w, 1)`."""
    rows, columns = _coordinates(windows, crop)
    rows, columns = (rows >= 0) & (rows < size[0]), (columns >= 0) & (columns < size[1])
    return (rows[:, :, None] & columns[:, None, :])[..., None]
