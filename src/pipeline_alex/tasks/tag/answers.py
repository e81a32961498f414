"""A tagger's answer is a calibrated probability for each tag, and which of them apply."""

from torch import Tensor

from pipeline_alex.models.network import Network
from pipeline_alex.records import Stored
from pipeline_alex.tasks.classify.answers import ClassifyAnswers
from pipeline_alex.tasks.parts import Cases, Labelled
from pipeline_alex.tasks.tag.calibration import TagCalibration
from pipeline_alex.tasks.tag.columns import truth_of
from pipeline_alex.tasks.tag.scores import Marked


class TagAnswers(ClassifyAnswers):
    def __init__(self, calibration: Stored | None) -> None:
        self.selection = self.calibration = TagCalibration.from_stored(calibration, "the model")

    def outputs(self, network: Network, pixels: Tensor) -> Tensor:
        return self.calibration.probabilities(network(pixels))

    def compared(self, found: Labelled, classes: list[str]) -> dict[str, Cases]:
        test, columns = found.test, self.calibration.columns
        chances = self.calibration.probabilities(test.values).numpy()
        truth = truth_of(columns, found.labels)
        scores = Marked(columns, chances, self.calibration.applying(chances), truth).per_image()
        return {name: Cases(test.rows, values, test.groups) for name, values in scores.items()}
