"""Tagging: all of a photo's attributes, from one pass of the encoders."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline_alex.tasks.tag.data import TagData
from pipeline_alex.tasks.task import Task

if TYPE_CHECKING:
    from pipeline_alex.config.schema import Config, TrainSettings
    from pipeline_alex.packing.packed import Packed
    from pipeline_alex.records import Stored
    from pipeline_alex.tasks.parts import Answers, Judge, Objective, Results
    from pipeline_alex.tasks.proposing import Proposer


class Tag(TagData):
    name = "tag"
    purpose = "gives a photo all the tags that apply"
    commands: tuple[str, ...] = ("predict NEW_PHOTOS --out tags.csv",)
    losses: tuple[str, ...] = ("nll",)
    head_rate, encoder_rate = 1e-3, 1e-5
    ignores_colour = False  # it may be what a tag names
    names_colours = True

    def objection(self, config: Config) -> str | None:
        if config.index.classes:
            return "index.classes is for the task classify. Tags come from a table."
        if config.train.balance:
            return "train.balance is not for tags, which get a threshold each. Remove it."
        if config.index.classes:
            return "index.classes is for classify. Tags start from a table in which some are given."
        return None

    def objective(self, data: Packed, settings: TrainSettings) -> Objective:
        from pipeline_alex.tasks.tag.objective import TagObjective

        return TagObjective(data, settings)

    def answers(self, calibration: Stored | None) -> Answers:
        from pipeline_alex.tasks.tag.answers import TagAnswers

        return TagAnswers(calibration)

    def judge(self, results: Results) -> Judge:
        from pipeline_alex.tasks.tag.judge import TagJudge

        return TagJudge(results)

    def proposer(self) -> Proposer:
        from pipeline_alex.tasks.tag.proposer import TagProposer

        return TagProposer()


TASK: Task = Tag()
