"""Running a network over packed images, and remembering what frozen encoders gave."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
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
from pipeline_alex.models.spec import NetworkSpec
from pipeline_alex.models.tower import Tower, centre
from pipeline_alex.models.transfer import Download, Transfer, ahead, copy_stream, one_behind
from pipeline_alex.models.weights import probe_images, weights_digest
from pipeline_alex.packing.packed import Split

Precision = Literal["half", "full"]
Spans = list[tuple[str, range]]
_HELD_OUT = ("val", "test")
_CPU_PIXELS = 1 << 19  # in one forward pass. A CPU is fastest on what stays in its cache.
_APPLE_PIXELS = 1 << 21
_CUDA_BYTES_PER_PIXEL = 4096  # of its memory: about ten times what a base ViT needs in float32
_LARGEST_CHUNK = 1024
_LARGEST_PADDED = 64  # but on CUDA, where padding a chunk costs little
_IMAGES_PER_THREAD = 128  # in hand at once, so that few threads wait for the last chunk
# Each group is a file in the store, and about six lie on the GPU at once.
_GPU_GROUP, _GPU_GROUP_PIXELS = 256, 1 << 24


def chunk_size(size: tuple[int, int], device: torch.device) -> int:
    """Images per forward pass. On a GPU it is a power of two, which on CUDA follows the memory."""
    pixels = _CPU_PIXELS if device.type == "cpu" else _APPLE_PIXELS
    if device.type == "cuda":
        # Not the free memory, which changes from run to run, and the rounding with it.
        pixels = torch.cuda.get_device_properties(device).total_memory // _CUDA_BYTES_PER_PIXEL
    fitting = max(1, min(_LARGEST_CHUNK, pixels // (size[0] * size[1])))
    return fitting if device.type == "cpu" else 1 << (fitting.bit_length() - 1)


def network_chunk_size(spec: NetworkSpec, device: torch.device) -> int:
    """The same for a whole network. On a GPU, an encoder may scale small images up to its size."""
    sizes = [spec.framing.size]
    for tower in spec.towers if device.type != "cpu" else ():
        sizes.append(tower.encoder.details.get("size") or tower.size or spec.crop)
    return min(chunk_size(size, device) for size in sizes)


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


@dataclass(frozen=True)
class _Lookup:
    """One tower's views of a group of images: what the store had, and the pixels of the rest."""

    encode: "TowerPass"
    keys: list[str]
    views: list[Tensor]
    missing: list[int]  # rows of `views`
    images: list[int]  # the keys of those
    chunks: list[Callable[[], Tensor]]  # each gives its pixels, on the device


@dataclass
class FeatureCache:
    """Each image's views, found by its pixels: a new label or name encodes nothing again."""

    store: FeatureStore
    hardware: Hardware

    def views(
        self, network: Network, split: Split, sample_size: int | None = None
    ) -> Iterator[list[Tensor]]:
        """Each batch's views."""
        return self.views_of_spans(network, split, split.spans(sample_size))

    def views_of_spans(
        self, network: Network, split: Split, spans: Spans
    ) -> Iterator[list[Tensor]]:
        # Half is enough to fit on. What is scored and calibrated is computed as inference will.
        precision: Precision = "full" if split.name in _HELD_OUT else "half"
        passes = [
            TowerPass(tower, network.spec.mirror_average, precision, self.hardware)
            for tower in network.eval().each_tower
        ]
        rows = [row for _, span in spans for row in span]
        groups = self._encoded(passes, split, rows)
        return _in_batches(groups, [len(span) for _, span in spans])

    @torch.no_grad()
    def projected(self, network: Network, split: Split, sample_size: int | None = None) -> Tensor:
        """What the head is given, for each image."""
        device = self.hardware.device
        batches = self.views(network, split, sample_size)
        parts = (network.projection(torch.cat(views, dim=1).to(device)).cpu() for views in batches)
        return collected(parts, split.count(sample_size))

    def _encoded(
        self, passes: list["TowerPass"], split: Split, rows: list[int]
    ) -> Iterator[list[Tensor]]:
        """The views of one group of images after another.

        While a GPU encodes a group, one thread gathers the next and another stores the last.
        """
        lookups = self._lookups([(each, each.keys()) for each in passes], split, rows)
        is_cpu = self.hardware.device.type == "cpu"
        with (
            Progress(f"features of {split.name}", len(rows)) as progress,
            closing(lookups if is_cpu else ahead(lookups)) as groups,
            ThreadPoolExecutor(1) as writer,
        ):
            started = (
                [(found, self._compute(found) if found.missing else []) for found in group]
                for group in groups
            )
            writes: list[Future[None]] = []
            for group in started if is_cpu else one_behind(started):
                computed = [(found, _completed(found, parts)) for found, parts in group if parts]
                for write in writes:  # or a slow disk would let them pile up in memory
                    write.result()
                writes = [
                    writer.submit(self.store.add, key, found.images, values.numpy())
                    for found, new in computed
                    for key, values in zip(found.keys, new, strict=True)
                ]
                views = [view for found, _ in group for view in found.views]
                (progress.advance if computed else progress.skip)(len(views[0]))
                yield views
            for write in writes:
                write.result()

    def _lookups(
        self, passes: list[tuple["TowerPass", list[str]]], split: Split, rows: list[int]
    ) -> Generator[list[_Lookup], None, None]:
        device = self.hardware.device
        stream = copy_stream(device)
        largest_chunk = max(each.chunk_size for each, _ in passes)
        fitting = min(_GPU_GROUP, _GPU_GROUP_PIXELS // math.prod(split.size))
        group_size = largest_chunk * max(1, fitting // largest_chunk)
        if device.type == "cpu":
            group_size = _IMAGES_PER_THREAD * torch.get_num_threads()

        def sent(chunk: list[int]) -> Callable[[], Tensor]:
            if device.type == "cpu":  # each core gathers its own, when it comes to it
                return lambda: torch.from_numpy(split.take(chunk))
            transfer = Transfer({"pixels": split.take(chunk)}, device, stream)
            return lambda: transfer.arrived()["pixels"]

        def look_up(
            encode: TowerPass, keys: list[str], group: list[int], images: list[int]
        ) -> _Lookup:
            views, size = encode.blank(len(group)), encode.chunk_size
            pairs = zip(keys, views, strict=True)
            known = [self.store.fill(key, images, view.numpy()) for key, view in pairs]
            missing = np.flatnonzero(~np.all(known, axis=0)).tolist()
            # Chunks of one size round alike, so no image's features depend on its company.
            padded = np.resize([group[n] for n in missing], (math.ceil(len(missing) / size), size))
            pixels = list(map(sent, padded.tolist()))
            return _Lookup(encode, keys, views, missing, [images[n] for n in missing], pixels)

        for start in range(0, len(rows), group_size):
            group = rows[start : start + group_size]
            images = [image_key(split.image(row)) for row in group]
            yield [look_up(encode, keys, group, images) for encode, keys in passes]

    def _compute(self, found: _Lookup) -> list[Download]:
        """A GPU is only given the work, by this one thread. A CPU has done it on return."""

        @torch.no_grad()
        def encoded(pixels: Callable[[], Tensor]) -> Download:
            return Download(found.encode(pixels()))

        if self.hardware.device.type != "cpu":
            return list(map(encoded, found.chunks))
        with _workers() as pool:
            return list(pool.map(encoded, found.chunks))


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

    @property
    def chunk_size(self) -> int:
        device = self.hardware.device
        size = chunk_size(self.tower.input_size, device)
        if device.type != "cuda":
            return min(size, _LARGEST_PADDED)
        return min(size, chunk_size(self.tower.size, device))  # the packed images lie there too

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


def _completed(found: _Lookup, parts: list[Download]) -> Sequence[Tensor]:
    """Wait for the missing rows of each view, and fill them in."""
    features = torch.cat([part.arrived() for part in parts])[: len(found.missing)]
    computed = features.split(found.encode.tower.widths, dim=1)
    for view, values in zip(found.views, computed, strict=True):
        view.index_copy_(0, torch.tensor(found.missing), values)
    return computed


def _in_batches(groups: Iterable[list[Tensor]], sizes: list[int]) -> Iterator[list[Tensor]]:
    """The same rows in float32, cut where the batches end, whatever suited the device."""
    left = deque(sizes)
    pieces: list[list[Tensor]] = []
    for views in groups:
        while len(views[0]):
            count = min(left[0], len(views[0]))
            pieces.append([view[:count] for view in views])
            views = [view[count:] for view in views]
            left[0] -= count
            if not left[0]:
                yield [torch.cat(parts).float() for parts in zip(*pieces, strict=True)]
                left.popleft()
                pieces = []


@contextmanager
def _workers() -> Iterator[ThreadPoolExecutor]:
    """A chunk for each core. Cores that share one wait for each other, and round differently."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
