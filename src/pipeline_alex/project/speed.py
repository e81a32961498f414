"""How fast a core of this machine runs an encoder, to turn minutes into FLOPs."""

import math
import time

import numpy as np
from threadpoolctl import threadpool_limits

from pipeline_alex.machine import cpu_has_bfloat16

USUAL_FLOPS = 60e9  # per second, in float32
_EFFICIENCY = 0.85  # of an encoder, relative to a plain matrix multiplication
_BFLOAT16_GAIN = 2.0
_SIDE, _REPEATS = 512, 12


def core_flops() -> float:
    """FLOPs per second, rounded to a factor of √2 so that noise seldom changes the answer."""
    with threadpool_limits(1):
        seconds = min(_product_seconds() for _ in range(_REPEATS))
    measured = _EFFICIENCY * 2 * _SIDE**3 / max(1e-6, seconds)
    steps = round(2 * math.log2(measured / USUAL_FLOPS))
    in_float32 = float(USUAL_FLOPS * 2 ** (steps / 2))
    if not cpu_has_bfloat16():
        return in_float32
    # val and test are encoded in float32, so on a fast core the two gains do not multiply.
    return max(in_float32, _BFLOAT16_GAIN * min(in_float32, USUAL_FLOPS))


def _product_seconds() -> float:
    """In CPU time, which other work on the machine hardly changes."""
    matrix, started = np.ones((_SIDE, _SIDE), np.float32), time.thread_time()
    np.matmul(matrix, matrix)
    return time.thread_time() - started
