"""95% confidence intervals, by a cluster bootstrap.

A cluster is a set of cases that succeed or fail together, such as the photos of one item.
"""

from collections.abc import Iterator

import numpy as np

from pipeline_alex.metrics.arrays import Doubles, Integers, row_blocks

Z = 1.959964


def bootstrap_weights(clusters: Integers, resamples: int) -> Iterator[Doubles]:
    """How often each resample draws each case, as blocks of `(resamples, cases)`."""
    names, cluster = np.unique(clusters, return_inverse=True)
    random, shares = np.random.default_rng(0), np.full(len(names), 1 / len(names))
    for block in row_blocks(resamples, len(clusters)):
        draws = random.multinomial(len(names), shares, len(range(resamples)[block]))
        yield draws[:, cluster].astype(np.float64)


def bootstrap_interval(values: Doubles, clusters: Integers, resamples: int) -> tuple[float, float]:
    """The percentile interval of the mean."""
    if not len(values):
        return 0.0, 1.0
    means = [w @ values / w.sum(axis=1) for w in bootstrap_weights(clusters, resamples)]
    low, high = np.quantile(np.concatenate(means), (0.025, 0.975))
    return float(low), float(high)


def score_interval(values: Doubles, clusters: Integers, resamples: int) -> tuple[float, float]:
    mean = float(values.mean()) if len(values) else 0.0
    low, high = bootstrap_interval(values, clusters, resamples)
    return widened(mean, low, high, len(np.unique(clusters)))


def widened(score: float, low: float, high: float, clusters: int) -> tuple[float, float]:
    """A bootstrap of few clusters is overconfident: it cannot draw a failure that it never saw.

    So the interval leaves room for as many as Wilson's bound allows after seeing none.
    """
    unseen = Z**2 / (clusters + Z**2)
    return min(low, score * (1 - unseen)), max(high, score + (1 - score) * unseen)
