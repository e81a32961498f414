"""Classifying: a score for each class."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.data.packed import Packed
from pipeline_alex.scoring.classification import best_temperature, class_scores
from pipeline_alex.tasks.task import (
    WIDEST,
    Indices,
    Solution,
    label_means,
    main_directions,
    within_label_spread,
)

_SHRINKAGES = (30.0, 5.0, 1.0, 0.2)
_PENALTIES = (0.3, 0.1, 0.03, 0.01, 0.003)  # on the sum of losses, for features of length 1
_ITERATIONS = 60
_MOST_LOGISTIC_LOGITS = 20_000_000  # images times classes

Head = tuple[str, Tensor, Tensor]


class Classify:
    def __init__(self, data: Packed, settings: TrainSettings) -> None:
        self.train, self.val, self.settings = data["train"], data["val"], settings
        self.classes = len(data.names)
        sizes = np.bincount(self.train.labels)
        weights = (len(self.train) / np.count_nonzero(sizes)) / sizes[self.train.labels]
        self._weights = (weights if settings.balance else np.ones_like(weights)).astype(np.float32)

    def head_width(self) -> int:
        return self.classes

    def order(self, random: np.random.Generator | None) -> Indices:
        return random.permutation(len(self.train)) if random else np.arange(len(self.train))

    def targets(self, indices: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        return [self.train.labels[indices], self._weights[indices]]

    def loss(self, outputs: Tensor, targets: list[Tensor]) -> tuple[Tensor, Tensor]:
        labels, weights = targets
        smoothing = self.settings.label_smoothing
        if self.settings.loss == "squared_error":
            truth = labels[:, None] == torch.arange(self.classes, device=labels.device)
            wanted = truth * (1 - smoothing) + smoothing / self.classes
            losses = (outputs.softmax(dim=1) - wanted).square().sum(dim=1)
        else:
            losses = cross_entropy(outputs, labels, reduction="none", label_smoothing=smoothing)
        return (losses * weights).mean(), (outputs.argmax(dim=1) != labels).float().mean()

    def _scored(self, outputs: Tensor) -> tuple[Tensor, Indices]:
        keep = np.flatnonzero(self.val.scored[: len(outputs)])
        return outputs[keep], self.val.labels[keep]

    def validate(self, outputs: Tensor) -> dict[str, float]:
        scores = class_scores(*self._scored(outputs))
        top1 = scores["top1"]
        return {"score": top1, "error": 1 - top1, "loss": scores["loss"], "top5": scores["top5"]}

    def solve(self, train: Tensor, val: Tensor, *, final: bool) -> Solution:
        """Discriminant analysis, which is closed-form; at the end also logistic regression."""
        projection = main_directions(train.T @ train, WIDEST) / train.square().sum(
            1
        ).mean().sqrt().clamp(min=1e-6)
        train, (val, truth) = train @ projection, self._scored(val @ projection)
        labels = torch.from_numpy(self.train.labels[: len(train)])
        heads = list(self._discriminants(train, labels))
        if final and len(train) * self.classes <= _MOST_LOGISTIC_LOGITS:
            heads += self._regressions(train, labels)
        solutions = []
        for method, weight, bias in heads:
            logits = val @ weight.T + bias
            temperature = best_temperature(logits, truth)
            scores = class_scores(logits / temperature, truth)
            # Top-1 alone is too coarse on a small val, so the likelihood counts as much.
            score = (scores["top1"] + math.exp(-scores["loss"])) / 2
            head = weight / temperature, bias / temperature
            solutions.append(Solution(score, scores["top1"], method, projection, *head))
        return max(solutions, key=lambda solution: solution.score)

    def _discriminants(self, train: Tensor, labels: Tensor) -> Iterator[Head]:
        means = label_means(train, labels, self.classes)
        variances, directions = within_label_spread(train, labels)
        counts = torch.bincount(labels, minlength=self.classes).float()
        prior = (counts.sign() if self.settings.balance else counts).clamp(min=1e-3).log()
        for shrinkage in _SHRINKAGES:
            shrunk = (variances + shrinkage * variances.mean()) / (1 + shrinkage)
            weight = (means @ directions / shrunk) @ directions.T
            bias = prior - (weight * means).sum(dim=1) / 2
            # A class without training images sits at the centre, and must not win there.
            bias = torch.where(counts > 0, bias, bias.min())
            yield f"discriminant, shrinkage {shrinkage:g}", weight, bias

    def _regressions(self, train: Tensor, labels: Tensor) -> Iterator[Head]:
        """Each penalty starts from the solution of the one before."""
        weight = torch.zeros(self.classes, train.shape[1], requires_grad=True)
        bias = torch.zeros(self.classes, requires_grad=True)
        weights = torch.from_numpy(self._weights[: len(train)])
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

    def calibrate(self, outputs: Tensor) -> dict[str, Any]:
        return {"temperature": best_temperature(*self._scored(outputs))}
