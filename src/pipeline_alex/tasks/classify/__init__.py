"""Classifying: a score for each class."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline_alex.tasks.classify.data import ClassifyData
from pipeline_alex.tasks.task import Task

if TYPE_CHECKING:
    from pipeline_alex.config.schema import Config, TrainSettings
    from pipeline_alex.packing.packed import Packed
    from pipeline_alex.records import Stored
    from pipeline_alex.tasks.parts import Evaluator, Objective, Predictor, Results
    from pipeline_alex.tasks.proposing import Proposer


class ClassifyTask(ClassifyData):
    name = "classify"
    purpose = "names the class of a photo"
    commands: tuple[str, ...] = ("predict NEW_PHOTOS --out classes.csv",)
    losses: tuple[str, ...] = ("nll", "squared_error")
    head_lr, encoder_lr = 1e-3, 1e-5
    ignores_colour = False  # some classes differ in nothing else
    predicts_colour = False
    starts_with_feature_maps = False

    def config_error(self, config: Config) -> str | None:
        return None

    def objective(self, data: Packed, settings: TrainSettings) -> Objective:
        from pipeline_alex.tasks.classify.objective import ClassifyObjective

        return ClassifyObjective(data, settings)

    def predictor(self, calibration: Stored | None) -> Predictor:
        from pipeline_alex.tasks.classify.predictor import ClassifyPredictor

        return ClassifyPredictor(calibration)

    def evaluator(self, results: Results) -> Evaluator:
        from pipeline_alex.tasks.classify.evaluator import ClassifyEvaluator

        return ClassifyEvaluator(results)

    def proposer(self) -> Proposer:
        from pipeline_alex.tasks.classify.proposer import ClassifyProposer

        return ClassifyProposer()


TASK: Task = ClassifyTask()
