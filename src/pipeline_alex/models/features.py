"""Running a network over packed images, and remembering what frozen encoders gave."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.console import Progress
from pipeline_alex.files import digest, digest_file, write_array
from pipeline_alex.machine import library_versions
from pipeline_alex.models.device import Hardware
from pipeline_alex.models.network import Network
from pipeline_alex.models.tower import Tower, centre
from pipeline_alex.models.weights import probe_images, weights_digest
from pipeline_alex.packing.packed import Split

CACHE_BYTES = 8 << 30
Precision = Literal["half", "full"]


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


def precision_for(split: Split) -> Precision:
    """Half precision is enough to fit on, and no score rests on it."""
    return "half" if split.name == "train" else "full"


@cache
def code_version() -> str:
    """A hash of the code that turns pixels into features: this package's, and the libraries'."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return digest([list(map(digest_file, files)), library_versions()])


@dataclass
class FeatureCache:
    """A file per view and batch, named by all that it depends on."""

    folder: Path
    hardware: Hardware
    _held: int = field(default=0, init=False)  # bytes

    def evict(self) -> None:
        """Make room by dropping what has gone unused for longest."""
        files = [(path.stat(), path) for path in self.folder.glob("*")]
        self._held = sum(stat.st_size for stat, _ in files)
        for stat, path in sorted(files, key=lambda file: file[0].st_mtime):
            if self._held > CACHE_BYTES * 3 // 4 or path.name.startswith("."):
                path.unlink()
                self._held -= stat.st_size

    def views(
        self, network: Network, split: Split, sample_size: int | None = None
    ) -> Iterator[list[Tensor]]:
        """Each batch's views."""
        average, precision = network.spec.mirror_average, precision_for(split)
        keys = [self._key(tower, average, precision) for tower in network.eval().each_tower]
        with Progress(f"features of {split.name}", split.count(sample_size)) as progress:
            for pixels, span in split.spans(sample_size):
                views, count = [], progress.skip
                for tower, key in zip(network.each_tower, keys, strict=True):
                    paths = [self.folder / f"{key}-{layer}-{pixels}.npy" for layer in tower.layers]
                    found = self._load(paths)
                    if found is None:
                        found = self._compute(tower, split, span, average, precision)
                        self._store(paths, found)
                        count = progress.advance
                    views += [view.float() for view in found]
                count(len(span))
                yield views

    @torch.no_grad()
    def projected(self, network: Network, split: Split, sample_size: int | None = None) -> Tensor:
        """What the head is given, for each image."""
        device = self.hardware.device
        batches = self.views(network, split, sample_size)
        parts = (network.projection(torch.cat(views, dim=1).to(device)).cpu() for views in batches)
        return collected(parts, split.count(sample_size))

    @torch.no_grad()
    def _key(self, tower: Tower, average: bool, precision: Precision) -> str:
        how = [code_version(), str(self.hardware), torch.get_num_threads(), average, precision]
        spec, weights = tower.spec.replace(layers=[]).stored(), tower.state_dict()
        if tower.spec.encoder.is_own:  # its code can change unseen, but then so does its output
            probe = tower.normalised(probe_images(tower.crop).to(self.hardware.device))
            weights |= {"probe": torch.cat(tower(probe), 1)}
        return digest([how, spec, tower.crop, weights_digest(weights)])

    def _compute(
        self, tower: Tower, split: Split, span: range, average: bool, precision: Precision
    ) -> list[Tensor]:
        def encode(pixels: Tensor) -> Tensor:
            with self.hardware.autocast() if precision == "half" else nullcontext():
                return torch.cat(tower(tower.normalised(centre(pixels, tower.crop)), average), 1)

        device = self.hardware.device
        parts = chunks(span, chunk_size(split.size, device))
        features = collected((forward(encode, split, rows, device) for rows in parts), len(span))
        half = precision == "half" and tower.spec.unit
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
