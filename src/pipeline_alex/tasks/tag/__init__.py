"""Tagging: all of a photo's attributes, from one pass of the encoders."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline_alex.tasks.tag.data import TagData
from pipeline_alex.tasks.task import Task

if TYPE_CHECKING:
    from pipeline_alex.config.schema import Config, TrainSettings
    from pipeline_alex.packing.packed import Packed
    from pipeline_alex.records import Stored
    from pipeline_alex.tasks.parts import Evaluator, Objective, Predictor, Results
    from pipeline_alex.tasks.proposing import Proposer


class TagTask(TagData):
    name = "tag"
    purpose = "gives a photo all the tags that apply"
    commands: tuple[str, ...] = ("predict NEW_PHOTOS --out tags.csv",)
    losses: tuple[str, ...] = ("nll",)
    head_lr, encoder_lr = 1e-3, 1e-5
    ignores_colour = False  # it may be what a tag names
    predicts_colour = True
    starts_with_feature_maps = False

    def config_error(self, config: Config) -> str | None:
        if config.index.classes:
            return "index.classes is for the task classify. Tags come from a table."
        if config.train.balance:
            return "train.balance is not for tags, which get a threshold each. Remove it."
        return None

    def objective(self, data: Packed, settings: TrainSettings) -> Objective:
        from pipeline_alex.tasks.tag.objective import TagObjective

        return TagObjective(data, settings)

    def predictor(self, calibration: Stored | None) -> Predictor:
        from pipeline_alex.tasks.tag.predictor import TagPredictor

        return TagPredictor(calibration)

    def evaluator(self, results: Results) -> Evaluator:
        from pipeline_alex.tasks.tag.evaluator import TagEvaluator

        return TagEvaluator(results)

    def proposer(self) -> Proposer:
        from pipeline_alex.tasks.tag.proposer import TagProposer

        return TagProposer()


TASK: Task = TagTask()
