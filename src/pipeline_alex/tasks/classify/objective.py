"""How classifying is learnt: each image against its label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.metrics.classification import best_temperature, class_scores
from pipeline_alex.packing.packed import Packed
from pipeline_alex.records import Record
from pipeline_alex.tasks.classify.fit import fit_probe
from pipeline_alex.tasks.classify.predictor import ClassifyCalibration
from pipeline_alex.tasks.classify.self_training import self_train
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import LinearProbe, PartlyLabelled, Scores, TrainedModel


class ClassifyObjective:
    uncalibrated: Record | None = None
    images_per_example = 1

    def __init__(self, data: Packed, settings: TrainSettings) -> None:
        self.train, self.val, self.settings = data["train"], data["val"], settings
        self.classes = data.names
        sizes = np.bincount(self.train.labels)
        weights = (len(self.train) / (np.count_nonzero(sizes) or 1)) / sizes[self.train.labels]
        self._weights = (weights if settings.balance else np.ones_like(weights)).astype(np.float32)

    def head_width(self) -> int:
        return len(self.classes)

    def order(self, random: np.random.Generator | None) -> Integers:
        return random.permutation(len(self.train)) if random else np.arange(len(self.train))

    def targets(self, indices: Integers, random: np.random.Generator) -> list[NDArray[Any]]:
        return [self.train.labels[indices], self._weights[indices]]

    def loss(self, outputs: Tensor, targets: list[Tensor]) -> tuple[Tensor, Tensor]:
        labels, weights = targets
        smoothing = self.settings.label_smoothing
        if self.settings.loss == "squared_error":
            truth = labels[:, None] == torch.arange(len(self.classes), device=labels.device)
            wanted = truth * (1 - smoothing) + smoothing / len(self.classes)
            losses = (outputs.softmax(dim=1) - wanted).square().sum(dim=1)
        else:
            losses = cross_entropy(outputs, labels, reduction="none", label_smoothing=smoothing)
        return (losses * weights).mean(), (outputs.argmax(dim=1) != labels).float().mean()

    def validate(self, outputs: Tensor) -> Scores:
        val = Outputs.of(self.val, outputs)
        scores = class_scores(val.values, val.labels)
        top1 = scores["top1"]
        return {"score": top1, "error": 1 - top1, "loss": scores["loss"], "top5": scores["top5"]}

    def fit_probe(
        self, train: Tensor, val: Tensor, *, quick: bool, widths: Sequence[int] = ()
    ) -> LinearProbe:
        return fit_probe(
            train,
            torch.from_numpy(self.train.labels[: len(train)]),
            torch.from_numpy(self._weights[: len(train)]),
            Outputs.of(self.val, val),
            len(self.classes),
            balance=self.settings.balance,
            quick=quick,
        )

    def fit_semi_supervised(self, images: PartlyLabelled) -> tuple[LinearProbe, Record]:
        return self_train(images, len(self.classes)), ClassifyCalibration(temperature=1.0)

    def calibrate(self, outputs: Tensor, model: TrainedModel) -> ClassifyCalibration:
        val = Outputs.of(self.val, outputs)
        return ClassifyCalibration(temperature=best_temperature(val.values, val.labels))
