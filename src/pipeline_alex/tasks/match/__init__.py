"""Matching: embeddings in which the photos of one item lie together."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline_alex.tasks.match.data import MatchData
from pipeline_alex.tasks.task import Task

if TYPE_CHECKING:
    from pipeline_alex.config.schema import Config, TrainSettings
    from pipeline_alex.packing.packed import Packed
    from pipeline_alex.records import Stored
    from pipeline_alex.tasks.parts import Evaluator, Objective, Predictor, Results
    from pipeline_alex.tasks.proposing import Proposer


class MatchTask(MatchData):
    name = "match"
    purpose = "finds which photos show the same product"
    commands: tuple[str, ...] = (
        "assign NEW_PHOTOS --out filed.csv",
        "search PHOTO.jpg",
        "group UNSORTED_PHOTOS --out groups.csv",
    )
    losses: tuple[str, ...] = ("contrastive", "rolled")
    head_lr, encoder_lr = 1e-4, 4e-5
    predicts_colour = False
    ignores_colour = True
    starts_with_feature_maps = True

    def config_error(self, config: Config) -> str | None:
        train = config.train
        if config.index.classes:
            return "index.classes is for the task classify. Matching needs no names."
        if train.batch_size % 2 or train.batch_size < 4:
            return "train.batch_size must be even and 4 or more: matching takes pairs."
        if train.is_frozen and train.embedding == 0:
            return "train.freeze with train.embedding 0 leaves nothing to train."
        return None

    def objective(self, data: Packed, settings: TrainSettings) -> Objective:
        from pipeline_alex.tasks.match.objective import MatchObjective

        return MatchObjective(data, settings)

    def predictor(self, calibration: Stored | None) -> Predictor:
        from pipeline_alex.tasks.match.predictor import MatchPredictor

        return MatchPredictor(calibration)

    def evaluator(self, results: Results) -> Evaluator:
        from pipeline_alex.tasks.match.evaluator import MatchEvaluator

        return MatchEvaluator(results)

    def proposer(self) -> Proposer:
        from pipeline_alex.tasks.match.proposer import MatchProposer

        return MatchProposer()


TASK: Task = MatchTask()
