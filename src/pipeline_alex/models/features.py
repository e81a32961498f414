"""Running a network over packed images, and remembering what frozen encoders gave."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor

from pipeline_alex.console import Progress
from pipeline_alex.data.packed import Split
from pipeline_alex.files import digest, write_array
from pipeline_alex.models.device import Hardware
from pipeline_alex.models.network import Network
from pipeline_alex.models.tower import Tower, centre

CACHE_BYTES = 8 << 30


def chunk_size(size: tuple[int, int], device: torch.device) -> int:
    """Images per forward pass. A CPU is fastest on what stays in its cache."""
    pixels = 1 << (19 if device.type == "cpu" else 23)
    return max(1, min(1024, pixels // (size[0] * size[1])))


def chunks(span: range, size: int) -> list[range]:
    return [span[start : start + size] for start in range(0, len(span), size)]


@torch.no_grad()
def forward(
    function: Callable[[Tensor], Tensor], split: Split, rows: range, device: torch.device
) -> Tensor:
    return function(torch.from_numpy(split.take(rows)).to(device)).cpu()


def collected(parts: Iterable[Tensor], count: int) -> Tensor:
    """`torch.cat` of `count` rows. Parts kept in a list would fragment the heap, pass by pass."""
    whole, filled = torch.empty(0), 0
    for part in parts:
        if not filled:
            whole = part.new_empty(count, *part.shape[1:])
        whole[filled : filled + len(part)] = part
        filled += len(part)
    assert filled == count
    return whole


def weights_digest(module: torch.nn.Module) -> str:
    hasher = xxhash.xxh3_64()
    for value in module.state_dict().values():
        hasher.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()


@dataclass
class FeatureCache:
    """A file per view and batch, named by all that it depends on."""

    folder: Path
    hardware: Hardware

    def __post_init__(self) -> None:
        # Make room by dropping what has gone unused for longest.
        files = [(path.stat(), path) for path in self.folder.glob("*")]
        self._held = sum(stat.st_size for stat, _ in files)
        for stat, path in sorted(files, key=lambda file: file[0].st_mtime):
            if self._held > CACHE_BYTES * 3 // 4 or path.name.startswith("."):
                path.unlink()
                self._held -= stat.st_size

    def views(
        self, network: Network, split: Split, about: int | None = None, *, rough: bool = False
    ) -> Iterator[list[Tensor]]:
        """Each batch's views. `rough` allows half precision, which is enough to fit on."""
        average = network.spec["mirror_average"]
        how = [str(self.hardware), torch.get_num_threads(), torch.__version__, average, rough]
        keys = [
            digest([how, tower.spec | {"layers": None}, tower.crop, weights_digest(tower)])
            for tower in network.eval().each_tower
        ]
        with Progress(f"features of {split.folder.name}", split.sample_size(about)) as progress:
            for pixels, span in split.spans(about):
                views, count = [], progress.skip
                for tower, key in zip(network.each_tower, keys, strict=True):
                    paths = [self.folder / f"{key}-{layer}-{pixels}.npy" for layer in tower.layers]
                    found = self._load(paths)
                    if found is None:
                        found = self._compute(tower, split, span, average, rough)
                        self._store(paths, found)
                        count = progress.advance
                    views += [view.float() for view in found]
                count(len(span))
                yield views

    @torch.no_grad()
    def projected(
        self, network: Network, split: Split, about: int | None = None, *, rough: bool = False
    ) -> Tensor:
        """What the head is given, for each image."""
        device = self.hardware.device
        batches = self.views(network, split, about, rough=rough)
        parts = (network.projection(torch.cat(views, dim=1).to(device)).cpu() for views in batches)
        return collected(parts, split.sample_size(about))

    def _compute(
        self, tower: Tower, split: Split, span: range, average: bool, rough: bool
    ) -> list[Tensor]:
        def encode(pixels: Tensor) -> Tensor:
            with self.hardware.autocast() if rough else nullcontext():
                return torch.cat(tower(tower.normalised(centre(pixels, tower.crop)), average), 1)

        device = self.hardware.device
        parts = chunks(span, chunk_size(split.size, device))
        features = collected((forward(encode, split, rows, device) for rows in parts), len(span))
        half = rough and tower.spec["unit"]
        return list((features.half() if half else features).split(tower.widths, dim=1))

    def _load(self, paths: list[Path]) -> list[Tensor] | None:
        try:
            for path in paths:
                os.utime(path)
            return [torch.from_numpy(np.load(path)) for path in paths]
        except (OSError, ValueError, EOFError):
            return None

    def _store(self, paths: list[Path], views: list[Tensor]) -> None:
        for path, view in zip(paths, views, strict=True):
            if self._held + view.nbytes <= CACHE_BYTES:
                with suppress(OSError):  # a cache is no reason to stop
                    write_array(path, view.contiguous().numpy())
                    self._held += view.nbytes
