"""What is learnt: sampling, loss, validation and the closed-form fit, for each task."""

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.data.packed import Packed
from pipeline_alex.tasks.classify import Classify
from pipeline_alex.tasks.match import Match
from pipeline_alex.tasks.task import Task


def make_task(data: Packed, settings: TrainSettings) -> Task:
    return Match(data, settings) if data.task == "match" else Classify(data, settings)
