"""The likelihood of the labels: a softmax for an exclusive column, and a sigmoid for other tags."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, TagColumn


def by_column(
    columns: Sequence[TagColumn], *values: Tensor
) -> list[tuple[TagColumn, list[Tensor]]]:
    sizes = [len(column.tags) for column in columns]
    parts = zip(columns, *(each.split(sizes, dim=1) for each in values), strict=True)
    return [(column, own) for column, *own in parts]


def column_loss(column: TagColumn, logits: Tensor, truth: Tensor, smoothing: float = 0.0) -> Tensor:
    """Summed over the images. An unknown cell adds nothing."""
    wanted = (truth == YES).to(logits.dtype)
    known = wanted.sum(dim=1, keepdim=True) if column.exclusive else truth != UNKNOWN
    if smoothing:
        wanted = wanted * (1 - smoothing) + smoothing / max(len(column.tags), 2 - column.exclusive)
    if column.exclusive:
        return -(logits.log_softmax(dim=1) * (wanted * known)).sum()
    return (binary_cross_entropy_with_logits(logits, wanted, reduction="none") * known).sum()


def total_loss(
    columns: Sequence[TagColumn], logits: Tensor, truth: Tensor, smoothing: float = 0.0
) -> Tensor:
    parts = by_column(columns, logits, truth)
    return torch.stack([column_loss(c, own, known, smoothing) for c, (own, known) in parts]).sum()


def error_rate(columns: Sequence[TagColumn], logits: Tensor, truth: Tensor) -> Tensor:
    """The share of the filled cells whose answer is not wholly right."""
    wrong, filled = [], []
    for column, (own, known) in by_column(columns, logits, truth):
        predicted = own == own.amax(dim=1, keepdim=True) if column.exclusive else own > 0
        wrong.append(((predicted != (known == YES)) & (known != UNKNOWN)).any(dim=1))
        filled.append((known != UNKNOWN).any(dim=1))
    return torch.stack(wrong).sum() / torch.stack(filled).sum().clamp(min=1)
