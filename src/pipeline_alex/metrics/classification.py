"""Scores of class logits, and temperature scaling."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from pipeline_alex.metrics.arrays import Doubles, Integers, row_blocks


def per_image(logits: ArrayLike, labels: Integers) -> dict[str, Doubles]:
    values = np.asarray(logits)
    ranks, losses = np.empty(len(labels)), np.empty(len(labels))
    for block in row_blocks(*values.shape):
        rows, truth = values[block], labels[block, None]
        own = np.take_along_axis(rows, truth, 1)
        # A tie goes to the lower class number, as in argmax.
        is_earlier = np.arange(rows.shape[1]) < truth
        ranks[block] = ((rows > own) | ((rows == own) & is_earlier)).sum(axis=1)
        losses[block] = -np.take_along_axis(log_softmax(rows, axis=1), truth, 1)[:, 0]
    return {"top1": (ranks < 1).astype(float), "top5": (ranks < 5).astype(float), "loss": losses}


def class_scores(logits: ArrayLike, labels: Integers) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in per_image(logits, labels).items()}


def best_temperature(logits: ArrayLike, labels: Integers) -> float:
    """Label smoothing, as in Platt scaling, keeps a flawless val from driving confidence to 1."""
    values = np.asarray(logits)
    values = values - values.max(axis=1, keepdims=True)
    spread = max(float(values.std(axis=1, ddof=1).mean()), 1e-6)
    smoothing = 1 / (len(labels) + 2)
    own = values[np.arange(len(labels)), labels]
    mean_target_logit = (1 - smoothing) * float(own.mean()) + smoothing * float(values.mean())

    def cross_entropy(log_ratio: float) -> float:
        temperature = spread * math.exp(log_ratio)
        log_totals = np.log(np.exp(values / temperature).sum(axis=1))
        return float(log_totals.mean(dtype=float)) - mean_target_logit / temperature

    best = minimize_scalar(cross_entropy, bounds=(-5, 3), method="bounded", options={"xatol": 1e-3})
    return spread * math.exp(best.x)
