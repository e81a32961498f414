"""How far a score might move with other test data."""

import numpy as np
from numpy.typing import NDArray

Z = 1.959964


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
    mean = float(values.mean()) if len(values) else 0.0
    return widened(mean, *resampled_interval(values, units, resamples), len(np.unique(units)))


def widened(score: float, low: float, high: float, units: int) -> tuple[float, float]:
    """Resampling few units is too sure: it cannot draw a failure that it never saw.

    So there is always room for the share of other units that Wilson's bound allows after none.
    """
    unseen = Z**2 / (units + Z**2)
    return min(low, score * (1 - unseen)), max(high, score + (1 - score) * unseen)
