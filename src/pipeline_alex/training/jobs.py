"""All that a worker is told. With several workers, it reaches them as a file."""

from pathlib import Path
from typing import Annotated

from pydantic import PlainSerializer
from torch import Tensor

from pipeline_alex.config.schema import Config
from pipeline_alex.models.checkpoint import Checkpoint, Provenance
from pipeline_alex.models.tensor_files import read_tensors, write_tensors
from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe.fit import learnt_from
from pipeline_alex.records import Record
from pipeline_alex.workspace import Project

StoredPath = Annotated[Path, PlainSerializer(str)]


class FitJob(Record):
    """What is needed to make the first model."""

    root: StoredPath
    config: Config
    data_fingerprint: str
    fresh: bool
    run_key: str
    continued: StoredPath | None  # the folder of a run with snapshots to carry on from

    @property
    def project(self) -> Project:
        return Project(self.root, self.config)


class TrainingJob(Record):
    """What the training loop needs."""

    root: StoredPath
    config: Config
    folder: StoredPath
    packed: StoredPath
    logs: StoredPath
    events: StoredPath  # this run's folder for TensorBoard
    run_key: str
    start: Checkpoint  # a snapshot, or a new model
    features: dict[str, Tensor] | None  # by split, where the encoder is frozen
    seconds: dict[str, float]  # spent before tuning
    provenance: Provenance
    is_final: bool = False  # there is no val to tune by, so `start` is the model

    @property
    def project(self) -> Project:
        return Project(self.root, self.config)

    def data(self) -> Packed:
        return learnt_from(Packed(self.packed), self.start.choice)

    @property
    def starts_untrained(self) -> bool:
        """Whether the head is random, so that there is no epoch 0 worth keeping."""
        return not (self.start.spec.projection or self.config.train.start_from)

    @classmethod
    def read(cls, path: Path) -> "TrainingJob":
        return cls.from_stored(read_tensors(path, set()), path)

    def save(self, path: Path) -> None:
        write_tensors(path, self.stored())
