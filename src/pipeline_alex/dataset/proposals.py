"""What a model says of the labels, and what it would like a person to settle."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline_alex.dataset.corrections import CHECK, DIFFER, Correction
from pipeline_alex.records import Record

PROPOSALS, MERGES = "proposals.csv", "merges.csv"
DOUBTFUL = "doubtful"  # a reason, as is the status `unlabelled`
MOST_QUESTIONS = 2000  # of each kind, in one run
SAMPLE_EVERY = 4  # every fourth question is about a random image, for an unbiased score
FEWEST_SAMPLED = 25  # answers about random images that a score needs
MOST_DRAWN = 0.5  # share of the unlabelled images that may be sampled


class Proposal(NamedTuple):
    path: str
    label: str
    confidence: float
    reason: str
    product: str = ""  # that the image is of now, if the data says
    present: str = ""  # the label, or the cell, that the proposal would replace
    decision: str = ""  # for an unlabelled photo of a product: as `assign` makes it


class Merger(NamedTuple):
    label: str
    into: str
    confidence: float


class Picture(Record):
    path: str
    caption: str = ""
    # Taking it out turns its `confirm` row, in whichever option is chosen, into `differ`.
    removable: bool = False


class Option(Record):
    text: str
    rows: list[Correction]  # that choosing it adds to the corrections


class Question(Record):
    text: str
    pictures: list[Picture]
    options: list[Option]  # nine at most, the model's own first
    confidence: float | None = None  # in the first option
    typed: Correction | None = None  # a row whose value a typed name completes
    # A new correction of one of these paths or labels answers it, if its value has the `prefix`.
    about: list[str]
    prefix: str = ""

    @property
    def is_spot_check(self) -> bool:
        return any(row.action == CHECK for row in self.options[0].rows)

    @property
    def is_yes_or_no(self) -> bool:
        """A no says only that things do not belong together. It never excludes or relabels."""
        actions = {row.action for row in self.options[-1].rows}
        return len(self.options) == 2 and actions - {CHECK} == {DIFFER}

    @property
    def has_default(self) -> bool:
        """Whether the model expects the first option, so that it may be given by habit."""
        if self.confidence is None:
            return self.is_yes_or_no and not self.is_spot_check
        return self.confidence >= 0.5


@dataclass
class Proposals:
    rows: list[Proposal] = field(default_factory=list)
    mergers: list[Merger] = field(default_factory=list)
    # Each list is in the order of asking, and `review` takes from all of them in turn.
    unlabelled: list[Question] = field(default_factory=list)  # what teaches most comes first
    doubts: list[Question] = field(default_factory=list)
    merges: list[Question] = field(default_factory=list)
    sample: list[Question] = field(default_factory=list)  # about `Evidence.drawn`
    names: list[str] = field(default_factory=list)  # offered while a name is typed
