"""How tagging is learnt: each image against the cells that are filled in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.packing.packed import NO_LABEL, Packed
from pipeline_alex.records import Record
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import LinearProbe, PartlyLabelled, Scores, TrainedModel
from pipeline_alex.tasks.tag.applicability import find_not_applicable
from pipeline_alex.tasks.tag.calibration import TagCalibration, calibrate
from pipeline_alex.tasks.tag.columns import Labels, Truth, all_tags, columns_of
from pipeline_alex.tasks.tag.fit import Examples, factored, fit_probe
from pipeline_alex.tasks.tag.heads import PcaSpace
from pipeline_alex.tasks.tag.label_issues import cross_fit
from pipeline_alex.tasks.tag.losses import by_column, error_rate, total_loss
from pipeline_alex.tasks.tag.scores import column_score, mean_of_known


class TagObjective:
    images_per_example = 1

    def __init__(self, data: Packed, settings: TrainSettings) -> None:
        self.train, self.val, self.settings = data["train"], data["val"], settings
        self.columns = columns_of(data.names)
        self.classes, self.labels = all_tags(self.columns), Labels(self.columns, data.names)
        self.uncalibrated: Record | None = TagCalibration.plain(self.columns)

    def head_width(self) -> int:
        return len(self.classes)

    def order(self, random: np.random.Generator | None) -> Integers:
        return random.permutation(len(self.train)) if random else np.arange(len(self.train))

    def targets(self, indices: Integers, random: np.random.Generator) -> list[NDArray[Any]]:
        return [self.labels.truth(self.train.labels[indices])]

    def loss(self, outputs: Tensor, targets: list[Tensor]) -> tuple[Tensor, Tensor]:
        total = total_loss(self.columns, outputs, targets[0], self.settings.label_smoothing)
        error = error_rate(self.columns, outputs.detach(), targets[0])
        return total / len(outputs) / len(self.columns), error

    def validate(self, outputs: Tensor) -> Scores:
        val = Outputs.of(self.val, outputs)
        truth = self._truth(val.labels)
        parts = by_column(self.columns, val.values, truth)
        each = [column_score(c, values.numpy(), known.numpy()) for c, (values, known) in parts]
        return {
            "score": float(np.nan_to_num(mean_of_known(np.array(each)))),
            "error": float(error_rate(self.columns, val.values, truth)),
            "loss": float(total_loss(self.columns, val.values, truth)) / len(truth) / len(parts),
        }

    def fit_probe(
        self, train: Tensor, val: Tensor, *, quick: bool, widths: Sequence[int] = ()
    ) -> LinearProbe:
        held_out = Outputs.of(self.val, val)
        return fit_probe(
            self.columns,
            Examples(train, self._truth(self.train.labels[: len(train)])),
            Examples(held_out.values, self._truth(held_out.labels)),
            widths,
            quick=quick,
        )

    def fit_semi_supervised(self, images: PartlyLabelled) -> tuple[LinearProbe, Record]:
        """The mean of cross-validated heads, calibrated on their out-of-fold logits."""
        rows = np.flatnonzero(images.labels != NO_LABEL)
        truth = self.labels.truth(images.labels[rows])
        fitted = cross_fit(self.columns, images.features[rows], truth, rows)
        projection, weight = factored(fitted.weight, PcaSpace.of(images.features, slice(None)))
        method = f"the mean of linear heads on {len(rows):,} labelled images"
        probe = LinearProbe(method, projection, weight, fitted.bias)
        return probe, self._calibration(fitted.logits, truth, rows)

    def calibrate(self, outputs: Tensor, model: TrainedModel) -> TagCalibration:
        val = Outputs.of(self.val, outputs)
        return self._calibration(val.values, self.labels.truth(val.labels), val.groups)

    def _calibration(self, logits: Tensor, truth: Truth, groups: Integers) -> TagCalibration:
        found = find_not_applicable(self.columns, self.labels, [self.train, self.val])
        return calibrate(self.columns, logits, truth, groups).replace(not_applicable=found)

    def _truth(self, labels: Integers) -> Tensor:
        return torch.from_numpy(self.labels.truth(labels))
