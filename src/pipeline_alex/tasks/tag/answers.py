"""A tagger's answer is a calibrated probability for each tag, and which of them apply."""

from torch import Tensor

from pipeline_alex.models.network import Network
from pipeline_alex.records import Stored
from pipeline_alex.tasks.classify.answers import ClassifyAnswers
from pipeline_alex.tasks.parts import Indices, Labelled
from pipeline_alex.tasks.tag.calibration import TagCalibration
from pipeline_alex.tasks.tag.columns import truth_of
from pipeline_alex.tasks.tag.scores import Marked, Numbers


class TagAnswers(ClassifyAnswers):
    def __init__(self, calibration: Stored | None) -> None:
        self.selection = self.calibration = TagCalibration.from_stored(calibration, "the model")

    def outputs(self, network: Network, pixels: Tensor) -> Tensor:
        return self.calibration.probabilities(network(pixels))

    def compared(
        self, outputs: Tensor, classes: list[str], test: Labelled
    ) -> tuple[Indices, dict[str, Numbers]]:
        columns, values = self.calibration.columns, outputs.numpy()
        truth = truth_of(columns, test.labels)
        return test.groups, Marked(
            columns, values, self.calibration.applying(values), truth
        ).per_image()
