"""What `propose` asks of a task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.dataset.proposals import Proposals
from pipeline_alex.images.decode import Pixels
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.packing.packed import NO_LABEL as NO_LABEL
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.records import Stored


@dataclass(frozen=True)
class TableColumns:
    """What the table says of the labelled images' products, with a cell for each image."""

    names: list[str]
    others: list[list[str]]


@dataclass(frozen=True)
class LabelledFeatures:
    """The images that are checked for label issues: those of train, val and test, in that order."""

    paths: list[str]
    labels: Integers  # into `data.names`
    variants: Integers  # equal for photos of one colour of an item
    groups: Integers  # equal for images that had to share a split
    is_test: NDArray[np.bool_]
    features: Tensor  # centred, from before the head was fitted to the labels
    settled: NDArray[np.bool_]  # a person has confirmed its label
    table: TableColumns


@dataclass(frozen=True)
class ProposalInputs:
    data: Packed
    labelled: LabelledFeatures
    outputs: Callable[[Split], Tensor]  # the model's, for every image; this takes time
    outputs_of_pixels: Callable[[list[Pixels]], Tensor]
    calibration: Stored
    answers: list[Correction]  # all that review has been told
    drawn: Integers  # rows of `data.unlabelled` drawn at random for a score, in order
    is_outside_classes: NDArray[np.bool_]  # for each unlabelled image, by `index.classes`


class Proposer(Protocol):
    def propose(self, inputs: ProposalInputs) -> Proposals: ...
