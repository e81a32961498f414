"""Running a network over packed images, and remembering what frozen encoders gave."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.console import Progress
from pipeline_alex.files import digest, digest_file
from pipeline_alex.machine import library_versions
from pipeline_alex.models.device import Hardware
from pipeline_alex.models.feature_store import FeatureStore, image_key
from pipeline_alex.models.network import Network
from pipeline_alex.models.tower import Tower, centre
from pipeline_alex.models.weights import probe_images, weights_digest
from pipeline_alex.packing.packed import Split

Precision = Literal["half", "full"]
Spans = list[tuple[str, range]]
_LARGEST_CHUNK = 64
_IMAGES_PER_THREAD = 100  # in hand at once, so that few threads wait for the last chunk


def chunk_size(size: tuple[int, int], device: torch.device) -> int:
    """Images per forward pass. A CPU is fastest on what stays in its cache."""
    pixels = 1 << (19 if device.type == "cpu" else 23)
    return max(1, min(1024, pixels // (size[0] * size[1])))


def chunks(span: range, size: int) -> list[range]:
    return [span[start : start + size] for start in range(0, len(span), size)]


@torch.no_grad()
def forward(
    function: Callable[[Tensor], Tensor], split: Split, rows: Sequence[int], device: torch.device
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


@cache
def code_version() -> str:
    """A hash of the code that turns pixels into features: this package's, and the libraries'."""
    here = Path(__file__)
    files = [here, here.with_name("tower.py"), *sorted(here.parent.glob("encoders/*.py"))]
    return digest([list(map(digest_file, files)), library_versions()])


@dataclass
class FeatureCache:
    """Each image's views, found by its pixels: a new label, name or split encodes nothing again."""

    store: FeatureStore
    hardware: Hardware
    held_out: Precision = "full"  # of val and test. Half is always enough to fit on.

    def views(
        self, network: Network, split: Split, sample_size: int | None = None
    ) -> Iterator[list[Tensor]]:
        """Each batch's views."""
        return self.views_of_spans(network, split, split.spans(sample_size))

    def views_of_spans(
        self, network: Network, split: Split, spans: Spans
    ) -> Iterator[list[Tensor]]:
        precision = "half" if split.name == "train" else self.held_out
        passes = [
            TowerPass(tower, network.spec.mirror_average, precision, self.hardware)
            for tower in network.eval().each_tower
        ]
        keys = [each.keys() for each in passes]
        with Progress(f"features of {split.name}", sum(len(s) for _, s in spans)) as progress:
            for batches in _grouped(spans, _IMAGES_PER_THREAD * torch.get_num_threads()):
                rows, views, count = np.concatenate(batches), [], progress.skip
                images = [image_key(split.image(row)) for row in rows]
                for each, names in zip(passes, keys, strict=True):
                    found = each.blank(len(rows))
                    pairs = list(zip(names, found, strict=True))
                    known = [self.store.fill(name, images, view.numpy()) for name, view in pairs]
                    if len(new := np.flatnonzero(~np.all(known, axis=0))):
                        computed = self._compute(each, split, rows[new].tolist())
                        for (name, view), values in zip(pairs, computed, strict=True):
                            view[new] = values
                            self.store.add(name, [images[n] for n in new], values.numpy())
                        count = progress.advance
                    views += found
                count(len(rows))
                sizes = list(map(len, batches))
                for parts in zip(*(view.split(sizes) for view in views), strict=True):
                    yield [part.float() for part in parts]

    @torch.no_grad()
    def projected(self, network: Network, split: Split, sample_size: int | None = None) -> Tensor:
        """What the head is given, for each image."""
        device = self.hardware.device
        batches = self.views(network, split, sample_size)
        parts = (network.projection(torch.cat(views, dim=1).to(device)).cpu() for views in batches)
        return collected(parts, split.count(sample_size))

    def _compute(self, encode: "TowerPass", split: Split, rows: list[int]) -> list[Tensor]:
        device = self.hardware.device
        size = min(chunk_size(encode.tower.input_size, device), _LARGEST_CHUNK)

        def encoded(start: int) -> Tensor:
            # Chunks of one size round alike, so no image's features depend on its company.
            part = rows[start : start + size]
            return forward(encode, split, (part * size)[:size], device)[: len(part)]

        with _workers(device) as pool:
            features = collected(pool.map(encoded, range(0, len(rows), size)), len(rows))
        return list(features.split(encode.tower.widths, dim=1))


@dataclass(frozen=True)
class TowerPass:
    """One tower over uint8 pixels."""

    tower: Tower
    mirror_average: bool
    precision: Precision
    hardware: Hardware

    def __call__(self, pixels: Tensor) -> Tensor:
        tower = self.tower
        images = tower.normalised(centre(pixels, tower.crop))
        with self.hardware.autocast() if self.precision == "half" else nullcontext():
            return torch.cat(tower(images, self.mirror_average), 1).to(self._stored_as)

    def blank(self, count: int) -> list[Tensor]:
        return [torch.empty(count, width, dtype=self._stored_as) for width in self.tower.widths]

    @torch.no_grad()
    def keys(self) -> list[str]:
        """For each view, a hash of all that it depends on. Later layers are no part of that."""
        tower, encoder = self.tower, self.tower.encoder
        how = [code_version(), str(self.hardware), self.mirror_average, self.precision, tower.crop]
        how.append(tower.spec.replace(layers=[], cut=False).stored())
        common = {"offset": tower.offset, "scale": tower.scale}
        if tower.spec.encoder.is_own:  # its code can change unseen, but then so does its output
            common["probe"] = self(probe_images(tower.crop).to(self.hardware.device))
        last = max(layer or 0 for layer in tower.layers) if tower.spec.cut else None
        used = (encoder if n in (None, last) else encoder.cut_after(n or 0) for n in tower.layers)
        return [
            digest([how, layer, weights_digest(common | part.state_dict())])
            for layer, part in zip(tower.layers, used, strict=True)
        ]

    @property
    def _stored_as(self) -> torch.dtype:
        return torch.half if self.precision == "half" and self.tower.spec.unit else torch.float


def _grouped(spans: Spans, fewest: int) -> Iterator[list[range]]:
    group: list[range] = []
    for _, span in spans:
        group.append(span)
        if sum(map(len, group)) >= fewest:
            yield group
            group = []
    if group:
        yield group


@contextmanager
def _workers(device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """A chunk for each core. Cores that share one wait for each other, and round differently."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(
        threads if device.type == "cpu" else 1, initializer=torch.set_num_threads, initargs=(1,)
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
