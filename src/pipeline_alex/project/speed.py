"""How fast a core of this machine runs an encoder, to turn minutes into operations."""

import math
import time

import numpy as np
from threadpoolctl import threadpool_limits

from pipeline_alex.machine import cpu_has_bfloat16

USUAL_OPERATIONS = 60e9  # in a second, in float32. A faster core is not relied on.
_EFFICIENCY = 0.85  # of an encoder, against a plain product of matrices
_BFLOAT16_GAIN = 2.0
_SIDE, _TRIALS = 512, 12


def core_operations() -> float:
    """In coarse steps, so that one machine gives one answer."""
    with threadpool_limits(1):
        seconds = min(_product_seconds() for _ in range(_TRIALS))
    measured = _EFFICIENCY * 2 * _SIDE**3 / max(1e-6, seconds)
    steps = min(0, round(2 * math.log2(measured / USUAL_OPERATIONS)))
    return float(
        USUAL_OPERATIONS * 2 ** (steps / 2) * (_BFLOAT16_GAIN if cpu_has_bfloat16() else 1)
    )


def _product_seconds() -> float:
    """Of the processor's time, which other work on the machine hardly changes."""
    matrix, started = np.ones((_SIDE, _SIDE), np.float32), time.thread_time()
    np.matmul(matrix, matrix)
    return time.thread_time() - started
