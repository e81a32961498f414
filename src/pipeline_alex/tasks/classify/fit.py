"""The classifying head: discriminant analysis, and at the end also logistic regression."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline_alex.scoring.algebra import WIDEST, label_means, main_directions, within_label_spread
from pipeline_alex.scoring.classification import best_temperature, class_scores
from pipeline_alex.scoring.outputs import Outputs
from pipeline_alex.tasks.parts import Solution

_SHRINKAGES = (30.0, 5.0, 1.0, 0.2)
_PENALTIES = (0.3, 0.1, 0.03, 0.01, 0.003)  # on the sum of losses, for features of length 1
_ITERATIONS = 60
_MOST_LOGISTIC_LOGITS = 20_000_000  # images times classes

Head = tuple[str, Tensor, Tensor]


def solve(
    train: Tensor,
    labels: Tensor,
    weights: Tensor,
    val: Outputs,
    classes: int,
    *,
    balance: bool,
    final: bool,
) -> Solution:
    length = train.square().sum(1).mean().sqrt().clamp(min=1e-6)
    projection = main_directions(train.T @ train, WIDEST) / length
    train, held_out, truth = train @ projection, val.values @ projection, val.labels
    heads = list(_discriminants(train, labels, classes, balance))
    if final and len(train) * classes <= _MOST_LOGISTIC_LOGITS:
        heads += _regressions(train, labels, classes, weights)
    solutions = []
    for method, weight, bias in heads:
        logits = held_out @ weight.T + bias
        temperature = best_temperature(logits, truth)
        scores = class_scores(logits / temperature, truth)
        # Top-1 alone is too coarse on a small val, so the likelihood counts as much.
        score = (scores["top1"] + math.exp(-scores["loss"])) / 2
        head = weight / temperature, bias / temperature
        solutions.append(Solution(score, scores["top1"], method, projection, *head))
    return max(solutions, key=lambda solution: solution.score)


def _discriminants(train: Tensor, labels: Tensor, classes: int, balance: bool) -> Iterator[Head]:
    means = label_means(train, labels, classes)
    variances, directions = within_label_spread(train, labels)
    counts = torch.bincount(labels, minlength=classes).float()
    prior = (counts.sign() if balance else counts).clamp(min=1e-3).log()
    for shrinkage in _SHRINKAGES:
        shrunk = (variances + shrinkage * variances.mean()) / (1 + shrinkage)
        weight = (means @ directions / shrunk) @ directions.T
        bias = prior - (weight * means).sum(dim=1) / 2
        # A class without training images sits at the centre, and must not win there.
        bias = torch.where(counts > 0, bias, bias.min())
        yield f"discriminant, shrinkage {shrinkage:g}", weight, bias


def _regressions(train: Tensor, labels: Tensor, classes: int, weights: Tensor) -> Iterator[Head]:
    """Each penalty starts from the solution of the one before."""
    weight = torch.zeros(classes, train.shape[1], requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    for penalty in _PENALTIES:
        solver = torch.optim.LBFGS(
            [weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
        )

        def objective(penalty: float = penalty) -> Tensor:
            weight.grad = bias.grad = None
            losses = cross_entropy(train @ weight.T + bias, labels, reduction="none")
            loss = (losses @ weights + penalty / 2 * weight.square().sum()) / len(train)
            loss.backward()
            return loss.detach()

        solver.step(objective)
        yield f"logistic, penalty {penalty:g}", weight.detach().clone(), bias.detach().clone()
