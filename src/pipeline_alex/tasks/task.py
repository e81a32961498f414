"""What the product asks of a task. The planner uses it, so torch is imported on demand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from pipeline_alex.config.schema import Config, TrainSettings
    from pipeline_alex.dataset.layouts.label_schema import LabelKind
    from pipeline_alex.packing.packed import Packed
    from pipeline_alex.records import Stored
    from pipeline_alex.tasks.parts import Evaluator, Objective, Predictor, Results
    from pipeline_alex.tasks.proposing import Proposer

from pipeline_alex.dataset.splits import Splitting
from pipeline_alex.packing.audit import Auditing
from pipeline_alex.packing.batching import Batching


class Task(Splitting, Batching, Auditing, Protocol):
    name: str
    label_kind: LabelKind
    purpose: str  # what its model does, and
    commands: tuple[str, ...]  # how it is used, for a project's README
    losses: tuple[str, ...]  # what train.loss may name
    head_lr: float  # that `init` writes for a head alone
    encoder_lr: float  # and for an encoder under a fitted head
    ignores_colour: bool  # so grey feature maps are worth trying
    predicts_colour: bool  # so an early layer is worth adding
    starts_with_feature_maps: bool  # before any labels, if the photos are framed alike

    def config_error(self, config: Config) -> str | None:
        """Why these settings do not suit the task."""

    def objective(self, data: Packed, settings: TrainSettings) -> Objective: ...

    def predictor(self, calibration: Stored | None) -> Predictor: ...

    def evaluator(self, results: Results) -> Evaluator: ...

    def proposer(self) -> Proposer: ...
