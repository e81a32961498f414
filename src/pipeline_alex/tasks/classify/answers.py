"""A classifier's answer is a calibrated probability for each class."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.models.network import Network
from pipeline_alex.records import Record, Stored
from pipeline_alex.scoring.matching import Matching
from pipeline_alex.tasks.parts import Cases, Labelled, Selection


class ClassifyCalibration(Record):
    temperature: float


class ClassifyAnswers:
    matching: Matching | None = None
    selection: Selection | None = None

    def __init__(self, calibration: Stored | None) -> None:
        stored = calibration or {"temperature": 1.0}
        self.temperature = ClassifyCalibration.from_stored(stored, "the model").temperature

    def embeddings(self, network: Network, pixels: Tensor) -> Tensor:
        """What the head sees."""
        return normalize(network.projection(torch.cat(network.views(pixels), dim=1)))

    def outputs(self, network: Network, pixels: Tensor) -> Tensor:
        return (network(pixels) / self.temperature).softmax(dim=1)

    def compared(self, found: Labelled, classes: list[str]) -> dict[str, Cases]:
        test = found.test
        guesses = np.array(classes)[test.values.argmax(dim=1).numpy()]
        return {"top1": Cases(test.rows, (guesses == found.labels).astype(float), test.groups)}
