"""A classifier from class names, a few labels, or both, fitted on its own confident guesses."""

import torch
from torch import Tensor

from pipeline_alex.packing.packed import NO_LABEL
from pipeline_alex.scoring.classification import best_temperature
from pipeline_alex.tasks.classify.discriminant import Discriminant, narrowing
from pipeline_alex.tasks.parts import Solution
from pipeline_alex.tasks.proposing import Pool

_ROUNDS = 3
_NAMED_SCALE = 100.0  # from cosines to logits, about as the text side learnt it
_CONFIDENT = 0.8  # the share of each class's guesses that teach
_SHRINKAGE, _TEMPERATURE = 3.0, 4.0
_LABEL_WEIGHT = 3.0  # a person's label, against a guess


def fit_on_guesses(pool: Pool) -> Solution:
    labels, classes = torch.from_numpy(pool.labels), len(pool.names)
    known, narrow = labels != NO_LABEL, narrowing(pool.features)
    features = pool.features @ narrow
    named = torch.zeros(len(narrow), classes) if pool.named is None else pool.named * _NAMED_SCALE

    def fitted(guesses: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        guesses, weights = labels.where(known, guesses), weights.masked_fill(known, _LABEL_WEIGHT)
        weight, bias = Discriminant.of(features, guesses, weights, classes).head(_SHRINKAGE)
        return narrow @ weight.T / _TEMPERATURE + named, bias / _TEMPERATURE

    weight, bias = named, torch.zeros(classes)
    if pool.named is None:
        weight, bias = fitted(torch.zeros_like(labels), torch.zeros(len(labels)))
    first = labels.where(known, (pool.features @ weight + bias).argmax(dim=1))
    for _ in range(_ROUNDS):
        weight, bias = fitted(*_confident(pool.features @ weight + bias))
    # A fit is too sure of its own guesses, so it is softened by how often it left the first ones.
    temperature = best_temperature(pool.features @ weight + bias, first.numpy())
    weight, bias = weight / temperature, bias / temperature
    method = f"fitted on {known.sum():,} labels and the model's own for {(~known).sum():,} images"
    return Solution(0.0, 0.0, method, torch.eye(len(narrow)), weight.T, bias)


def _confident(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's guess, and 1 if that is among the surest of its class."""
    best = logits.topk(2)
    margins, guesses = best.values[:, 0] - best.values[:, 1], best.indices[:, 0]
    bars = torch.zeros(logits.shape[1])
    for guess in guesses.unique():
        bars[guess] = margins[guesses == guess].quantile(1 - _CONFIDENT)
    return guesses, (margins >= bars[guesses]).float()
