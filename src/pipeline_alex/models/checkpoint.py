"""What model.pt and snapshots hold, and the network that it rebuilds."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format
from pipeline_alex.machine import library_versions
from pipeline_alex.models.device import is_device_error
from pipeline_alex.models.network import Network
from pipeline_alex.models.shared_weights import read_whole
from pipeline_alex.models.spec import NetworkSpec
from pipeline_alex.models.tensor_files import Damaged, MissingWeights, read_tensors, write_tensors
from pipeline_alex.models.weights import Weights, fixed_images, load_weights, weights_digest
from pipeline_alex.records import Record, Stored

_FORMAT = 3
_FORMAT_1_MAP_VALUES = 16384
_CHECKED_DIMENSIONS, _CHECK_TOLERANCE = 256, 0.02  # a GPU's rounding stays well within it


class ScoredCandidate(Record):
    views: list[str]  # its feature sources, in words
    score: float  # on val, by which candidates were compared
    headline: float  # the task's usual score, such as Recall@1
    chosen: bool


class EncoderChoice(Record):
    tried: list[ScoredCandidate]
    views: list[FeatureSource]  # the feature sources that were chosen
    method: str  # how the head was fitted
    unaffordable: tuple[str, ...] = ()  # what a larger budget would have tried
    probe_settings: dict[str, float] | None = None
    train_images: int | None = None  # if the budget went on resolution, and covers only so many


class PhotoList(Record):
    keys: Tensor  # a hash of each image's packed pixels
    thumbnails: Tensor  # by which it is known when it has been saved again
    labels: list[str]


class SeenPhotos(Record):
    """What a model was fitted and validated on, so that no score counts it."""

    learnt: PhotoList
    held_out: PhotoList  # the test images, which were checked to be no copies of the others
    is_complete: bool = True  # unless it started from a model that has no such record


class Provenance(Record):
    settings: Stored
    data_fingerprint: str
    git_commit: str | None
    threads: int
    versions: dict[str, str]
    photos: SeenPhotos | None = None  # from format 3 on


class ResumeState(Record):
    """All that a run needs to carry on, beside the weights."""

    run: str  # its key
    epoch: int
    step: int
    history: list[dict[str, int | float]]
    tally: Tensor
    seconds: dict[str, float]
    optimizer: dict[int, Weights]  # numbered group by group, in the order of the stored weights
    live: Weights | None  # those that take the steps, where the stored ones are their average
    best: Weights | None  # unless the stored ones are


class Frozen(Record):
    """The weights that a snapshot leaves to a file that all the run's snapshots share."""

    digest: str

    @property
    def file_name(self) -> str:
        return f"frozen-{self.digest}.pt"


class Checkpoint(Record):
    spec: NetworkSpec
    weights: Weights
    choice: EncoderChoice | None = None
    provenance: Provenance | None = None
    calibration: Stored | None = None  # the task's own record
    # Only in model.pt:
    epoch: int | None = None
    seconds: dict[str, float] | None = None
    probe: Tensor | None = None  # its features for a fixed image, to check other libraries by
    # Only in snapshots:
    training: ResumeState | None = None
    frozen: Frozen | None = None

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        if not path.is_file():
            raise PipelineError(
                f"{path} does not exist. Train a model first, or name one with --model."
            )
        stored = read_whole(path, {"format", "spec", "weights"})
        check_format(path, version := stored.pop("format"), _FORMAT)
        if version == 1:
            with suppress(TypeError, KeyError):  # the record then says what is wrong
                for tower in stored["spec"]["towers"]:
                    tower["grid_numbers"] = _FORMAT_1_MAP_VALUES
        found = cls.from_stored(stored, path)
        if found.frozen is None:
            return found
        frozen = _find_frozen(path, found.frozen, found.weights.keys())
        return found.replace(weights=frozen | found.weights, frozen=None)

    def stored(self) -> Stored:
        return {"format": _FORMAT, **super().stored()}

    def save(self, path: Path) -> None:
        write_tensors(path, self.stored())

    def network(self, trusted: Collection[str] = (), origin: object = "this model") -> Network:
        """A model with the user's own encoder imports its code, but only if that is `trusted`."""
        for encoder in (tower.encoder for tower in self.spec.towers):
            if encoder.is_own and encoder.name not in trusted:
                raise PipelineError(
                    f"{origin} runs the Python function {encoder.name}. If you trust it, "
                    f"allow it with --trust {encoder.name}, or name it in train.model."
                )
        try:
            with torch.random.fork_rng(devices=[]):
                network = Network(self.spec).eval()
            load_weights(network, self.weights)
        except Exception as error:  # each library has kinds of its own
            if isinstance(error, PipelineError) or is_device_error(error):
                raise
            cause = " ".join(str(error).split())[:200]
            raise self._cannot_rebuild(origin, f"{type(error).__name__}: {cause}") from error
        if self.probe is not None and self._other_versions():
            gap = (fixed_image_features(network) - self.probe).norm()
            if not gap <= _CHECK_TOLERANCE * self.probe.norm():
                raise self._cannot_rebuild(origin, "its encoder now gives other features")
        return network

    def _other_versions(self) -> list[str]:
        then, now = self.provenance.versions if self.provenance else {}, library_versions()
        used = {"torch", *(tower.encoder.kind for tower in self.spec.towers)} & then.keys()
        return [f"{name}=={then[name]}" for name in sorted(used) if then[name] != now.get(name)]

    def _cannot_rebuild(self, origin: object, cause: str) -> PipelineError:
        remedy = "Restore the file, or the code of its encoder."
        if versions := self._other_versions():
            remedy = f"Install what it was saved with: {' '.join(versions)}"
        return PipelineError(f"{origin} cannot be rebuilt ({cause}). {remedy}")


@torch.no_grad()
def fixed_image_features(network: Network) -> Tensor:
    images = fixed_images(network.framing.size).to(network.each_tower[0].scale.device)
    features = network.eval().features(images)[0]
    return features[:: -(-len(features) // _CHECKED_DIMENSIONS)].cpu().clone()


def share_frozen(folder: Path, weights: Weights) -> Frozen:
    """Store them once. Equal weights give an equal file, so DVC too keeps only one."""
    frozen = Frozen(digest=weights_digest(weights))
    path = folder / frozen.file_name
    try:
        read_tensors(path, {"weights"})
    except Damaged:
        write_tensors(path, {"format": _FORMAT, "weights": weights})
    return frozen


def _find_frozen(snapshot: Path, frozen: Frozen, own: Collection[str]) -> Weights:
    """The run's model.pt holds the same weights, so either file will do."""
    folder = snapshot.resolve().parent
    for place in (folder.parent, folder):
        for path in (place / frozen.file_name, place / "model.pt"):
            with suppress(Damaged):
                weights = read_whole(path, {"weights"})["weights"]
                weights = {name: value for name, value in weights.items() if name not in own}
                if weights_digest(weights) == frozen.digest:
                    return weights
    raise MissingWeights(
        f"{snapshot} holds only the head of a frozen run. Put that run's {frozen.file_name} "
        "or model.pt beside it."
    )
