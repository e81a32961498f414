"""A classifier's output is a calibrated probability for each class."""

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.models.network import Network
from pipeline_alex.records import Record, Stored
from pipeline_alex.tasks.parts import Cases, ComparedOutputs
from pipeline_alex.tasks.tag.thresholds import TagThresholds


class ClassifyCalibration(Record):
    temperature: float


class ClassifyPredictor:
    matching: MatchCalibration | None = None
    tag_rule: TagThresholds | None = None

    def __init__(self, calibration: Stored | None) -> None:
        stored = calibration or {"temperature": 1.0}
        self.temperature = ClassifyCalibration.from_stored(stored, "the model").temperature

    def embeddings(self, network: Network, features: Tensor) -> Tensor:
        """What the head sees."""
        return normalize(network.projection(features))

    def outputs(self, network: Network, features: Tensor) -> Tensor:
        return (network.from_features(features) / self.temperature).softmax(dim=1)

    def compared(self, found: ComparedOutputs, classes: list[str]) -> dict[str, Cases]:
        test = found.test
        predicted = np.array(classes)[test.values.argmax(dim=1).numpy()]
        return {"top1": Cases(test.rows, (predicted == found.labels).astype(float), test.groups)}
