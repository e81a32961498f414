"""Batched inference, on any device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.images.decode import Pixels
from pipeline_alex.models.spec import NetworkSpec, Size
from pipeline_alex.models.transfer import Download, Transfer, copy_stream, one_behind, prefetch

Forward = Callable[[Tensor], Tensor]  # of uint8 (N, H, W, 3)
LoadImages = Callable[[Sequence[int]], Pixels]  # from N rows to uint8 (N, H, W, 3)

# Pixels in one forward pass. A CPU is fastest on what stays in its cache.
_CPU_PIXELS = 1 << 19
_APPLE_PIXELS = 1 << 21
_CUDA_BYTES_PER_PIXEL = 4096  # of its memory: about ten times what a base ViT needs in float32
_MAX_CUDA_CHUNK = 512
_MAX_CHUNK = 64  # elsewhere, where padding the last chunk takes time


def chunk_size(size: Size, device: torch.device) -> int:
    """Images per forward pass. On a GPU it is a power of two, which on CUDA follows the memory."""
    pixels, most = _CPU_PIXELS if device.type == "cpu" else _APPLE_PIXELS, _MAX_CHUNK
    if device.type == "cuda":
        # Not the free memory, which changes from run to run, and the rounding with it.
        pixels = torch.cuda.get_device_properties(device).total_memory // _CUDA_BYTES_PER_PIXEL
        most = _MAX_CUDA_CHUNK
    fitting = max(1, min(most, pixels // (size[0] * size[1])))
    return fitting if device.type == "cpu" else 1 << (fitting.bit_length() - 1)


def network_chunk_size(spec: NetworkSpec, device: torch.device) -> int:
    """The same for a whole network. On a GPU, an encoder may scale small images up to its size."""
    sizes = [spec.framing.size]
    if device.type != "cpu":
        sizes += (
            tower.encoder.details.get("size") or tower.size or spec.crop for tower in spec.towers
        )
    return min(chunk_size(size, device) for size in sizes)


def chunks(rows: Sequence[int], size: int) -> list[Sequence[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


@torch.no_grad()
def forward(function: Forward, pixels: Pixels, device: torch.device) -> Tensor:
    """One pass."""
    return function(torch.from_numpy(pixels).to(device)).cpu()


def encode(
    function: Forward, load: LoadImages, rows: Sequence[int], device: torch.device, chunk: int
) -> Tensor:
    """The function's output for each row, on the CPU.

    Every pass has `chunk` images, the last by repeating some. Passes of one size round alike, so
    an image's output depends neither on the other images nor on the number of threads.
    """
    padded = [np.resize(part, chunk).tolist() for part in chunks(rows, chunk)]
    if device.type == "cpu":
        with _one_pass_per_core() as pool:
            outputs = pool.map(lambda part: forward(function, load(part), device), padded)
            return collected(outputs, len(padded) * chunk)[: len(rows)]
    # While the GPU encodes a chunk, the next is loaded and sent, and the last comes back.
    stream = copy_stream(device)
    uploads = (Transfer({"pixels": load(part)}, device, stream) for part in padded)
    with closing(prefetch(uploads)) as sent, torch.no_grad():
        downloads = (Download(function(upload.arrived()["pixels"])) for upload in sent)
        outputs = (download.arrived() for download in one_behind(downloads))
        return collected(outputs, len(padded) * chunk)[: len(rows)]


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


@contextmanager
def _one_pass_per_core() -> Iterator[ThreadPoolExecutor]:
    """Cores that share one pass wait for each other, and round differently."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
