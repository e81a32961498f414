"""Where a run has got to. With the weights and the optimiser, it is all that a restart needs."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.weights import Weights

Row = dict[str, float]  # of history.csv
History = list[Row]


@dataclass
class TrainState:
    best: Weights  # of the best epoch so far
    epoch: int = 0  # whole epochs done
    step: int = 0  # steps done of the next
    history: History = field(default_factory=list)
    # This epoch's sums of loss and error, and its count of images.
    tally: Tensor = field(default_factory=lambda: torch.zeros(3))

    @property
    def position(self) -> tuple[int, int]:
        return self.epoch, self.step

    @property
    def validated(self) -> History:
        return [row for row in self.history if "val_score" in row]

    @property
    def best_row(self) -> Row:
        return max(self.validated, key=lambda row: (row["val_score"], -row["val_loss"]))

    @property
    def is_at_best(self) -> bool:
        return not self.step and bool(self.validated) and self.best_row["epoch"] == self.epoch

    def has_stalled(self, patience: int | None) -> bool:
        if not patience or not (rows := self.validated):
            return False
        return len(rows) - 1 - rows.index(self.best_row) >= patience

    def add(self, loss_and_error: Tensor, images: int) -> None:
        self.tally[:2] += loss_and_error * images
        self.tally[2] += images

    def close_epoch(self) -> Row:
        loss, error = (self.tally[:2] / self.tally[2]).tolist()
        self.epoch, self.step, self.tally = self.epoch + 1, 0, torch.zeros_like(self.tally)
        return {"train_loss": loss, "train_error": error}

    def check_finite(self, value: Tensor) -> None:
        if not math.isfinite(float(value)):
            raise PipelineError(
                f"train: the loss is not finite by epoch {self.epoch + 1}, step {self.step + 1}, "
                "and nothing from that step was saved. Lower train.lr, or add train.warmup."
            )
