"""The stages. Each is a row here, a function in stages/, and a rule under each engine."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pipeline_alex.engine import inputs
from pipeline_alex.workspace import Inputs, Project


@dataclass(frozen=True)
class Stage:
    purpose: str
    reads: tuple[str, ...]
    # Raise it with any change to the code that changes the stage's results.
    revision: int = 1
    # What its result depends on, besides its section of the settings and the stages that it reads.
    more_inputs: Callable[[Project, Inputs, str], Inputs] | None = None
    needs_images: bool = False
    deletable: tuple[str, ...] = ()  # prefixes of the files that a user may delete to save space
    # Stages that it also reads, if they are up to date. The engines run them first, and a command
    # for this stage alone does not wait for them.
    after: tuple[str, ...] = ()


STAGES = {
    "index": Stage(
        "Find the images and their labels, and assign the splits.",
        reads=(),
        revision=3,
        more_inputs=inputs.of_index,
        needs_images=True,
    ),
    "pack": Stage(
        "Decode each image once, and write the hickle batches.",
        reads=("index",),
        revision=2,
        needs_images=True,
    ),
    "mean": Stage("Compute the mean training image.", reads=("pack",)),
    "labels": Stage("Write the label arrays.", reads=("pack",)),
    "train": Stage(
        "Train, or resume from the newest snapshot.",
        reads=("pack", "mean", "labels"),
        more_inputs=inputs.of_train,
        deletable=("snapshots/", "frozen-"),
    ),
    "propose": Stage(
        "Propose labels for unlabelled images, and find the labels that look wrong.",
        reads=("pack", "mean", "train"),
        revision=3,
        more_inputs=inputs.with_audit,
    ),
    "evaluate": Stage(
        "Score the model, and write the report.",
        reads=("pack", "mean", "train"),
        revision=4,
        more_inputs=inputs.with_audit,
        after=("propose",),
    ),
}

# Rules that do part of a stage's work as separate jobs before it, each with its stage.
# Each is a function of the same name in that stage's file.
SUBJOBS = {"pack_part": "pack", "choose": "train", "encode_part": "train"}


def needed_for(targets: Iterable[str]) -> list[str]:
    """The targets and the stages that they depend on, in the order in which they run."""
    needed = set(targets)
    for name, stage in reversed(STAGES.items()):
        if name in needed:
            needed.update(stage.reads)
    return [name for name in STAGES if name in needed]
