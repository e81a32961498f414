"""The parts of a task that need torch: how it is learnt, how it answers, and how it is judged."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.config.schema import Config
from pipeline_alex.images.pictures import Gallery
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Split
from pipeline_alex.records import Record, Stored
from pipeline_alex.scoring.matching import Matching
from pipeline_alex.scoring.outputs import Outputs

Indices = NDArray[np.int64]
Scores = dict[str, float]
# Features of a split's first images, given how many are wanted.
Features = Callable[[Split, int], Tensor]


@dataclass(frozen=True)
class Solution:
    """A head for centred features: `features @ projection @ weight.T + bias`."""

    score: float  # on val, from 0 to 1; what candidates are compared by
    headline: float  # the judge's headline score, on val
    method: str
    projection: Tensor
    weight: Tensor
    bias: Tensor
    parts: tuple[float, ...] = ()  # of `score`, if it is the mean over several questions


@dataclass(frozen=True)
class Results:
    """What a judge is given."""

    outputs: dict[str, Outputs]  # for val, test and a sample of train
    everything: Callable[[], Iterator[Outputs]]  # for all the images, in parts
    names: list[str]  # of the labels
    calibration: Stored
    config: Config


@dataclass(frozen=True)
class Cases:
    """The test images that a score is the mean of."""

    rows: Indices  # in the split
    values: NDArray[np.float64]
    units: Indices  # cases of one unit succeed or fail together


@dataclass(frozen=True)
class Labelled:
    """What a model gave for the images that it is compared on."""

    test: Outputs
    everything: Callable[[], Iterator[Outputs]]  # for the images of all splits, in parts
    names: list[str]  # of the labels, as the model knows them

    @property
    def labels(self) -> list[str]:
        return [self.names[number] for number in self.test.labels]


class Objective(Protocol):
    """What training asks."""

    classes: list[str]  # the names of the head's outputs, if they have names
    images_per_example: int  # which `order` lists together, and no epoch may part
    uncalibrated: Record | None  # what a snapshot's `Answers` must know

    def head_width(self) -> int:
        """The head's outputs, where no fit has settled them."""

    def order(self, random: np.random.Generator | None) -> Indices:
        """One pass over the training images; in stored order without `random`."""

    def targets(self, indices: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        """What `loss` needs to know about a batch."""

    def loss(self, outputs: Tensor, targets: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The batch's loss and its error rate."""

    def validate(self, outputs: Tensor) -> Scores:
        """`score`, `error`, `loss` and more, from an output for each image of val."""

    def solve(
        self, train: Tensor, val: Tensor, *, final: bool, widths: Sequence[int] = ()
    ) -> Solution:
        """The best head for the first images of each split, from views of `widths` side by side."""

    def calibrate(self, outputs: Tensor) -> Record:
        """What `Answers` and `Judge` need to know, settled on val."""


class Selection(Protocol):
    """For a model of whose classes any number may apply to an image."""

    def applying(self, probabilities: NDArray[np.float32]) -> NDArray[np.bool_]: ...

    def rule(self) -> Stored:
        """The same as plain data, for whoever runs an exported model."""


class Answers(Protocol):
    """What inference asks. Pixels are uint8 `(N, H, W, 3)`."""

    matching: Matching | None  # how to tell items apart by their embeddings, if it has learnt that
    selection: Selection | None

    def embeddings(self, network: Network, pixels: Tensor) -> Tensor:
        """Of length 1."""

    def outputs(self, network: Network, pixels: Tensor) -> Tensor:
        """What the model is for: a probability for each of its classes, or else embeddings."""

    def compared(self, found: Labelled, classes: list[str]) -> dict[str, Cases]:
        """For `compare`: each score's cases, the judge's lead score first. NaN is no case."""


class Judge(Protocol):
    """What the report asks. The task's report.html fills the frame's blocks from its judge."""

    lead: str  # the score of the model as it will be used
    headline: str  # its kin within one split, which baselines and trials have too
    columns: tuple[tuple[str, str], ...]  # the first table's scores, each with its title
    val_score_title: str

    def scores(self, split: str) -> Scores: ...

    def intervals(self) -> dict[str, tuple[float, float]]: ...

    def cases(self) -> Cases: ...

    def chance(self) -> Scores: ...

    def baseline(self, features: Features, sample_size: int) -> Scores:
        """The test scores of features that nothing was learnt on."""

    def sentence(self, score: str) -> str: ...

    def collapse(self) -> str | None:
        """A warning, if the model gives every image the same answer."""

    def write_tables(self, folder: Path) -> None: ...

    def results(self) -> list[Gallery]: ...
