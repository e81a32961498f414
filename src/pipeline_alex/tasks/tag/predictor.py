"""A tagger's output is a calibrated probability for each tag, and which of them apply."""

from torch import Tensor

from pipeline_alex.models.network import Network
from pipeline_alex.records import Stored
from pipeline_alex.tasks.classify.predictor import ClassifyPredictor
from pipeline_alex.tasks.parts import Cases, ComparedOutputs
from pipeline_alex.tasks.tag.calibration import TagCalibration
from pipeline_alex.tasks.tag.columns import truth_of
from pipeline_alex.tasks.tag.scores import TagPredictions


class TagPredictor(ClassifyPredictor):
    def __init__(self, calibration: Stored | None) -> None:
        self.tag_rule = self.calibration = TagCalibration.from_stored(calibration, "the model")

    def outputs(self, network: Network, features: Tensor) -> Tensor:
        return self.calibration.probabilities(network.from_features(features))

    def compared(self, found: ComparedOutputs, classes: list[str]) -> dict[str, Cases]:
        test, columns = found.test, self.calibration.columns
        probabilities = test.values.numpy()
        truth = truth_of(columns, found.labels)
        scores = TagPredictions(
            columns, probabilities, self.calibration.applying(probabilities), truth
        ).per_image()
        return {name: Cases(test.rows, values, test.groups) for name, values in scores.items()}
