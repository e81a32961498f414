"""The optimiser, its learning rate at any moment, and averaged weights."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from pipeline_alex.config.schema import ELASTIC, TrainSettings
from pipeline_alex.errors import PipelineError
from pipeline_alex.models.weights import stored_names
from pipeline_alex.training.state import History


def make_optimizer(
    module: nn.Module, settings: TrainSettings, stored_order: Sequence[str] = ()
) -> torch.optim.Optimizer:
    """Snapshots number the moments by `stored_order`, which no new library can shuffle."""
    tuned = [(name, p) for name, p in module.named_parameters() if p.requires_grad]
    names, places = stored_names(module), {name: n for n, name in enumerate(stored_order)}
    tuned.sort(key=lambda named: places.get(names[named[0]], 0))
    if not tuned:
        raise PipelineError("this model has nothing to train. Set train.embedding above 0.")
    biases = [p for name, p in tuned if name.endswith("bias")]
    others = [p for name, p in tuned if not name.endswith("bias")]
    groups = [
        {"params": params, "weight_decay": decay, "factor": factor}
        for params, decay, factor in (
            ([p for p in others if p.ndim > 1], settings.weight_decay, 1.0),
            ([p for p in others if p.ndim <= 1], 0.0, 1.0),
            (biases, 0.0, settings.bias_lr),
        )
        if params
    ]
    fused = tuned[0][1].is_cuda or None
    if settings.optimizer == "adamw" and settings.strategy not in ELASTIC:
        return torch.optim.AdamW(groups, settings.lr, fused=fused or tuned[0][1].is_cpu or None)
    momentum = 0.0 if settings.strategy == "easgd" else settings.momentum
    nesterov = momentum > 0 and (settings.nesterov or settings.strategy == "eamsgd")
    return torch.optim.SGD(groups, settings.lr, momentum, nesterov=nesterov, fused=fused)


def learning_rate(
    settings: TrainSettings, epoch: int, step: int, steps: int, history: History
) -> float:
    """After `epoch` whole epochs and `step` of the next one's `steps`. It keeps no state."""
    position, rate = epoch + step / steps, settings.lr
    if position < settings.warmup:
        return rate * min(1.0, (position + 1 / steps) / settings.warmup)
    if settings.schedule == "cosine":
        progress = (position - settings.warmup) / (settings.epochs - settings.warmup)
        return rate * (1 + math.cos(math.pi * progress)) / 2
    drops = 0
    if settings.schedule == "step":
        drops = sum(epoch >= listed for listed in settings.lr_steps)
    elif settings.schedule == "exponential":
        drops = epoch // settings.lr_every
    elif settings.schedule == "auto":
        rows = [row for row in history if "val_error" in row]
        drops = sum(
            now["epoch"] > settings.lr_after
            and before["val_error"] - now["val_error"] < settings.lr_threshold
            for before, now in zip(rows, rows[2:], strict=False)
        )
    return rate * settings.lr_factor**drops


@torch.no_grad()
def update_average(average: nn.Module, live: nn.Module, decay: float, steps: int) -> None:
    # A short memory at first, or the random start would linger.
    weight = 1 - min(decay, steps / (steps + 9))
    means, values = (
        [t for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()]
        for module in (average, live)
    )
    torch._foreach_lerp_(means, values, weight)
