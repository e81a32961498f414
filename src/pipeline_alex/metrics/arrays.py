"""Names for array types, and two steps that most work on embeddings needs."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_BLOCK_VALUES = 1 << 23


def l2_normalised(vectors: ArrayLike) -> Floats:
    values = np.asarray(vectors, np.float32)
    return values / np.linalg.norm(values, axis=-1, keepdims=True).clip(min=1e-12)


def row_blocks(rows: int, values_per_row: int) -> Iterator[slice]:
    """Slices of so many rows that a matrix over each takes bounded memory."""
    step = max(1, _BLOCK_VALUES // max(1, values_per_row))
    return (slice(start, start + step) for start in range(0, rows, step))
