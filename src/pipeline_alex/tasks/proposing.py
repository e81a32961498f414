"""What `propose` asks of a task, and what training asks of it where most images have no label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.dataset.proposals import Proposals
from pipeline_alex.packing.packed import NO_LABEL as NO_LABEL
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.records import Record, Stored
from pipeline_alex.tasks.parts import Indices, Solution


@dataclass(frozen=True)
class Judged:
    """The images whose labels may be doubted: train and val, and never test."""

    paths: list[str]
    labels: Indices  # into `data.names`
    variants: Indices  # equal for photos of one colour of an item
    features: Tensor  # centred, from before the head was fitted to the labels
    settled: NDArray[np.bool_]  # a person has confirmed its label


@dataclass(frozen=True)
class Evidence:
    data: Packed
    judged: Judged
    outputs: Callable[[Split], Tensor]  # the model's, for every image; this takes time
    calibration: Stored
    answers: list[Correction]  # all that review has been told
    drawn: Indices  # rows of `data.unlabelled` that chance has set apart for a score, in order


@dataclass(frozen=True)
class Pool:
    """The images to fit on, of which few or none have a label."""

    features: Tensor  # centred
    labels: Indices  # into `names`, or NO_LABEL
    names: list[str]
    # If the user gave class names, `features @ named` is how well each describes each image.
    named: Tensor | None
    width: int | None  # of the embedding, if the user has set one


class Proposer(Protocol):
    likes_grids: bool  # where no labels can choose, and the photos are framed alike

    def fit(self, pool: Pool) -> tuple[Solution, Record]:
        """A head, and a calibration that stands in until there is a val to settle one on."""

    def propose(self, evidence: Evidence) -> Proposals: ...
