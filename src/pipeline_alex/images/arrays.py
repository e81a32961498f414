"""Files that hold many images: hickle batches of any version, and IDX. Nothing is unpickled."""

import gzip
import io
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import replacing

MAX_ARRAY_BYTES = 8 << 30
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4"}


class _DeferredErrorFile(io.FileIO):
    """Keeps a write error to be raised later: on a full disk, HDF5 crashes and hides the cause."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        size = len(left)
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0


def write_hickle(path: Path, array: NDArray[np.uint8]) -> None:
    import h5py
    import hickle

    with replacing(path) as partial, _DeferredErrorFile(partial, "w+") as raw:
        with h5py.File(raw, "w") as file:
            hickle.dump(array, file)
        if raw.error:
            raise raw.error


def read_hickle(path: Path) -> NDArray[Any]:
    """The array in a hickle file, mapped rather than read where it is stored contiguously."""
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            name = "data" if "data" in file else "data_0"
            local = isinstance(file.get(name, getlink=True), h5py.HardLink)
            data = file[name] if local else None
            if not isinstance(data, h5py.Dataset) or data.dtype.kind not in "uif":
                raise ValueError("it holds no array of numbers")
            if data.external or data.is_virtual or data.nbytes > MAX_ARRAY_BYTES:
                raise ValueError(f"the array must be in the file, and under {_limit()}")
            offset = data.id.get_offset()
            if offset is None:
                return np.asarray(data)
            # Copy-on-write, since torch refuses read-only arrays.
            return np.asarray(np.memmap(path, data.dtype, "c", offset, data.shape))
    except (OSError, ValueError) as error:
        raise PipelineError(
            f"{path} is not a readable hickle batch ({error}). Restore it or move it away."
        ) from error


def read_idx(path: Path) -> NDArray[Any]:
    try:
        with path.open("rb") as raw:
            zipped = raw.read(2) == b"\x1f\x8b"
        with gzip.open(path) if zipped else path.open("rb") as file:
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
                raise ValueError("its header is not that of whole numbers in IDX")
            dtype = np.dtype(_IDX_TYPES[magic[2]])
            shape = np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()
            size = math.prod(shape) * dtype.itemsize
            if size > MAX_ARRAY_BYTES:
                raise ValueError(f"it is over the limit of {_limit()}")
            body = file.read(size)
            if len(body) < size:
                raise ValueError("it is cut short")
            return np.frombuffer(body, dtype).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise PipelineError(
            f"{path} is not a readable IDX file ({error}). Download it again."
        ) from error


def read_images(path: Path) -> NDArray[np.uint8]:
    """`(N, H, W)` or `(N, H, W, 3)` from either kind of file."""
    array = read_hickle(path) if path.suffix == ".hkl" else read_idx(path)
    # Three images fit both layouts. Old batches are numbered, and those of `pack` are not.
    old = array.shape[-1] != 3 or path.stem.rstrip("AB").isdigit()
    if path.suffix == ".hkl" and array.ndim == 4 and array.shape[0] == 3 and old:
        array = array.transpose(3, 1, 2, 0)
    if array.ndim == 4 and array.shape[3] == 1:
        array = array[..., 0]
    if array.ndim != 3 and not (array.ndim == 4 and array.shape[3] == 3):
        raise PipelineError(
            f"{path} has the shape {array.shape}, which is not images. "
            "Batches must be (3, H, W, N) or (N, H, W, 3)."
        )
    if array.dtype != np.uint8:
        if array.min() < 0 or array.max() > 255 or (array % 1).any():
            raise PipelineError(
                f"{path} holds {array.dtype} values that are not whole numbers from 0 to 255. "
                "Use batches from before the mean was subtracted or the pixels were scaled."
            )
        array = array.astype(np.uint8)
    return array


def _limit() -> str:
    return f"{MAX_ARRAY_BYTES >> 30} GB"
