"""The parts of a task that need torch: how it is learnt, how it predicts, and how it is scored."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.config.schema import Config
from pipeline_alex.images.decode import Framing, Pixels
from pipeline_alex.images.pictures import Tile
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Split
from pipeline_alex.records import Record, Stored
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.tag.thresholds import TagThresholds

Scores = dict[str, float]
# Features of a split's first images, given how many are wanted.
SplitFeatures = Callable[[Split, int], Tensor]


@dataclass(frozen=True)
class LinearProbe:
    """For centred features: a fixed projection, and then a head that training may tune."""

    method: str  # how it was fitted, in words
    projection: Tensor  # (D, K)
    weight: Tensor  # (outputs, K)
    bias: Tensor
    score: float = 0.0  # on val, from 0 to 1; what candidates are compared by
    headline: float = 0.0  # the evaluator's headline score, on val
    subscores: tuple[float, ...] = ()  # if `score` is their mean, as over a tagger's columns
    settings: dict[str, float] | None = None  # that val chose, if the task will fit it again

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.projection @ self.weight.T + self.bias


@dataclass(frozen=True)
class PartlyLabelled:
    """Images to fit on, of which few or none have a label."""

    features: Tensor  # centred
    labels: Integers  # or NO_LABEL
    # If the user gave class names, `features @ zero_shot` is how well each describes each image.
    zero_shot: Tensor | None


@dataclass(frozen=True)
class ProbeInputs:
    """What a model's linear probe was fitted from."""

    train: Tensor  # of its first images
    val: Tensor
    settings: dict[str, float]


class TrainedModel(Protocol):
    """For a task that must run the model itself, to calibrate or to score it."""

    framing: Framing

    def outputs(self, split: Split, sample_size: int | None = None) -> Tensor: ...

    def outputs_of_pixels(self, images: list[Pixels]) -> Tensor: ...

    def probe_inputs(self) -> ProbeInputs | None:
        """None unless the model is that probe, on encoders that stayed frozen."""


@dataclass(frozen=True)
class Results:
    """What an evaluator is given."""

    outputs: dict[str, Outputs]  # for val, test and a sample of train
    everything: Callable[[], Iterator[Outputs]]  # for all the images, in parts
    names: list[str]  # of the labels
    calibration: Stored
    config: Config
    model: TrainedModel


@dataclass(frozen=True)
class Cases:
    """The test images that a score is the mean of."""

    rows: Integers  # in the split
    values: NDArray[np.float64]
    clusters: Integers  # cases of one cluster succeed or fail together


@dataclass(frozen=True)
class ComparedOutputs:
    """What `Predictor.outputs` gave for the images that a model is compared on."""

    test: Outputs
    everything: Callable[[], Iterator[Outputs]]  # for the images of all splits, in parts
    names: list[str]  # of the labels, as the model knows them

    @property
    def labels(self) -> list[str]:
        return [self.names[number] for number in self.test.labels]


class Objective(Protocol):
    """What training asks."""

    classes: list[str]  # the names of the head's outputs, if they have names
    images_per_example: int  # 2 for pairs; never split across epochs
    uncalibrated: Record | None  # what a snapshot's `Predictor` must know

    def head_width(self) -> int:
        """The head's outputs, where no fit has settled them."""

    def order(self, random: np.random.Generator | None) -> Integers:
        """One pass over the training images; in stored order without `random`."""

    def targets(self, indices: Integers, random: np.random.Generator) -> list[NDArray[Any]]:
        """What `loss` needs to know about a batch."""

    def loss(self, outputs: Tensor, targets: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The batch's loss and its error rate."""

    def validate(self, outputs: Tensor) -> Scores:
        """`score`, `error`, `loss` and more, from an output for each image of val."""

    def fit_probe(
        self, train: Tensor, val: Tensor, *, quick: bool, widths: Sequence[int] = ()
    ) -> LinearProbe:
        """The best on val, for the first images of each split. `widths` are their sources'.

        Encoder selection asks for `quick`, which tries fewer settings.
        """

    def fit_semi_supervised(self, images: PartlyLabelled) -> tuple[LinearProbe, Record]:
        """A probe, and a calibration that stands in until there is a val to fit one on."""

    def calibrate(self, outputs: Tensor, model: TrainedModel) -> Record:
        """What `Predictor` and `Evaluator` need to know, from the outputs for val."""


class Predictor(Protocol):
    """What inference asks. `features` are those of `Network.features`."""

    # How to tell items apart by their embeddings, if it has learnt that.
    matching: MatchCalibration | None
    tag_rule: TagThresholds | None  # if any number of its classes may apply to an image

    def embeddings(self, network: Network, features: Tensor) -> Tensor:
        """L2-normalised."""

    def outputs(self, network: Network, features: Tensor) -> Tensor:
        """What the model is for: a probability for each of its classes, or else embeddings."""

    def compared(self, found: ComparedOutputs, classes: list[str]) -> dict[str, Cases]:
        """For `compare`: each score's cases, the evaluator's lead score first. NaN is no case."""


class Evaluator(Protocol):
    """What the report asks. The task's report.html fills the frame's blocks from its evaluator."""

    lead: str  # the score of the model as it will be used
    headline: str  # the same within one split, which baselines and candidates have too
    lead_word: str  # that follows its value, as in "80% right"
    main: dict[str, str]  # the first screen's scores in plain words, the sentence's first
    columns: dict[str, str]  # the titles of all the report's scores, which DVC shows too
    val_score_title: str

    def scores(self, split: str) -> Scores: ...

    def intervals(self) -> dict[str, tuple[float, float]]: ...

    def cases(self) -> Cases: ...

    def chance(self) -> Scores: ...

    def baseline(self, features: SplitFeatures, sample_size: int) -> Scores:
        """The test scores of features that nothing was learnt on."""

    def sentence(self) -> str: ...

    def collapse(self) -> str | None:
        """A warning, if the model gives every image the same answer."""

    def write_tables(self, folder: Path) -> None: ...

    def mistakes(self) -> Integers:
        """The rows in the test split of the cases that it gets wrong, the worst first."""

    def pictured(self, row: int) -> list[Tile]:
        """One of those mistakes, with the answer that was given."""
