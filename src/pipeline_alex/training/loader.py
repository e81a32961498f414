"""Training's batches: what the host gathers, and what the device makes of it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.config.schema import Augment
from pipeline_alex.images.decode import Pixels
from pipeline_alex.models.encode import chunks
from pipeline_alex.models.transfer import Arrays
from pipeline_alex.models.windows import crop_batch
from pipeline_alex.packing.packed import Split
from pipeline_alex.training.augment import draw_colours, draw_windows, recolour
from pipeline_alex.training.sampler import Minibatch

_LARGE_CROP = 128 * 128


class PixelFeed:
    """uint8 crops from the mapped batches, or from a copy on the GPU where that fits."""

    def __init__(
        self, split: Split, augment: Augment, device: torch.device, resident: bool | None = None
    ) -> None:
        self.split, self.augment = split, augment
        self.crop = augment.crop or split.size
        self.resident, self._crops_on_host = None, device.type == "cpu"
        shape = (len(split), *split.size, 3)
        if resident is None:
            resident = device.type == "cuda" and math.prod(shape) < torch.cuda.mem_get_info()[0] / 3
        if resident:
            self.resident = torch.empty(shape, dtype=torch.uint8, device=device)
            for rows in chunks(range(len(split)), 256):
                self.resident[rows[0] : rows[-1] + 1] = torch.from_numpy(split.take(rows))

    def gather(self, sample: Minibatch, mine: slice) -> Arrays:
        """The host's half. It draws for the whole batch, so the worker count changes nothing."""
        indices = sample.indices[mine]
        windows = draw_windows(
            self.augment, self.split.size, sample.indices, sample.epoch, sample.random
        )
        arrays: Arrays = {"windows": windows[mine]}
        if self.augment.colour:
            arrays["colours"] = draw_colours(self.augment.colour, len(windows), sample.random)[mine]
        if self.resident is not None:
            return arrays | {"indices": indices}
        if self.augment.pad or not self._crops_on_host:
            return arrays | {"whole": self.split.take(indices), "indices": np.arange(len(indices))}
        return arrays | {"crops": self._crops(indices, windows[mine])}

    def _crops(self, indices: NDArray[np.int64], windows: NDArray[np.int64]) -> Pixels:
        height, width = self.crop
        crops = np.empty((len(indices), height, width, 3), np.uint8)
        # A large crop is mirrored while it is in the processor's cache, and small ones together.
        singly = height * width >= _LARGE_CROP
        for crop, index, (top, left, mirrored) in zip(
            crops, indices.tolist(), windows.tolist(), strict=True
        ):
            view = self.split.image(index)[top : top + height, left : left + width]
            crop[...] = _mirrored(view) if mirrored and singly else view
        if not singly:
            rows = np.flatnonzero(windows[:, 2])
            crops[rows] = _mirrored(crops[rows])
        return crops

    def inputs(self, tensors: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """The device's half."""
        windows = tensors["windows"]
        if "crops" in tensors:
            pixels = tensors["crops"]
        else:
            images = tensors["whole"] if self.resident is None else self.resident
            pixels = crop_batch(images, tensors["indices"], windows, self.crop)
        return recolour(pixels, tensors["colours"]) if "colours" in tensors else pixels, windows


def _mirrored(pixels: Pixels) -> Pixels:
    """torch does this five times as fast as numpy."""
    return torch.from_numpy(pixels).flip(-2).numpy()


@dataclass
class FeatureFeed:
    """What a frozen encoder gave for each training image."""

    features: Tensor

    def gather(self, sample: Minibatch, mine: slice) -> Arrays:
        return {"features": self.features.numpy()[sample.indices[mine]]}

    def inputs(self, tensors: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return (tensors["features"],)
