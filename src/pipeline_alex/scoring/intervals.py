"""How far a score might move with other test data."""

import numpy as np
from numpy.typing import NDArray

_Z = 1.959964


def resampled_interval(
    values: NDArray[np.float64], units: NDArray[np.int64], resamples: int
) -> tuple[float, float]:
    """95% for the mean. Whole units are drawn, since an item's photos succeed or fail together."""
    if not len(values):
        return 0.0, 1.0
    _, unit = np.unique(units, return_inverse=True)
    sums, counts = np.bincount(unit, values), np.bincount(unit)
    random = np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(resamples))
    low, high = np.quantile([sums[d].sum() / counts[d].sum() for d in draws], (0.025, 0.975))
    return float(low), float(high)


def score_interval(
    values: NDArray[np.float64], units: NDArray[np.int64], resamples: int
) -> tuple[float, float]:
    """As above, but all right or all wrong resamples to a point, so that takes Wilson's bound."""
    low, high = resampled_interval(values, units, resamples)
    margin = _Z**2 / (len(np.unique(units)) + _Z**2)
    return (1 - margin, 1.0) if low == 1 else (0.0, margin) if high == 0 else (low, high)
