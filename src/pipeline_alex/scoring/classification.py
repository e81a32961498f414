"""Scores of class logits, and the temperature that makes their confidences honest."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

_BLOCK = 8192


def per_image(logits: Tensor, labels: NDArray[np.int64]) -> dict[str, NDArray[np.float64]]:
    ranks, losses = [], []
    for block, truth in zip(
        logits.split(_BLOCK), torch.from_numpy(labels).split(_BLOCK), strict=True
    ):
        own = block.gather(1, truth[:, None])
        # A tie goes to the lower class number, as in argmax.
        earlier = torch.arange(block.shape[1]) < truth[:, None]
        ranks.append(((block > own) | ((block == own) & earlier)).sum(dim=1))
        losses.append(cross_entropy(block, truth, reduction="none"))
    rank = torch.cat(ranks)
    values = {"top1": rank < 1, "top5": rank < 5, "loss": torch.cat(losses)}
    return {name: value.double().numpy() for name, value in values.items()}


def class_scores(logits: Tensor, labels: NDArray[np.int64]) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in per_image(logits, labels).items()}


def best_temperature(logits: Tensor, labels: NDArray[np.int64]) -> float:
    """Platt's softened targets keep a small or flawless val from driving confidence to 1."""
    from scipy.optimize import minimize_scalar

    truth, doubt = torch.from_numpy(labels), 1 / (len(labels) + 2)
    spread = max(float(logits.std(dim=1).mean()), 1e-6)

    def loss(log_ratio: float) -> float:
        scaled = logits / (spread * math.exp(log_ratio))
        return cross_entropy(scaled, truth, label_smoothing=doubt).item()

    best = minimize_scalar(loss, bounds=(-5, 3), method="bounded", options={"xatol": 1e-3})
    return spread * math.exp(best.x)
