"""A release folder as a stored format.

release.json names the other files, whose names end in a hash of their bytes. So no file that it
names ever changes, and one rename of release.json switches from one whole release to the next.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.config.schema import TaskName
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, digest_file, read_json
from pipeline_alex.images.decode import StoredFraming
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.records import Record, Stored

MANIFEST, PICTURES = "release.json", "pictures"
PICTURE_SIDE = 320
_FORMAT = 1


class HeldOutScore(Record):
    value: float
    low: float  # of its 95% interval
    high: float
    images: int


class ModelOrigin(Record):
    encoders: list[str]
    git_commit: str | None  # that was checked out when it was trained
    data_fingerprint: str | None
    versions: dict[str, str]  # of the libraries that trained it


class ReleasedModel(Record):
    digest: str  # of its model.pt
    task: TaskName
    classes: list[str]
    framing: StoredFraming
    batch_size: int
    calibration: Stored | None
    origin: ModelOrigin
    onnx_file: str
    seen_file: str | None  # the record of the photos that it learnt from


class Release(Record):
    name: str
    date: str
    model: ReleasedModel
    model_date: str  # when this model was scored and put into the folder
    scores: dict[str, HeldOutScore]
    fitted_matching: MatchCalibration | None  # on the project's val, if the model has none
    entries_file: str
    photos_file: str
    earlier_models: tuple[str, ...] = ()  # the digests of those that the folder has held, in order

    @classmethod
    def read(cls, folder: Path) -> "Release":
        if not is_release(folder):
            raise PipelineError(
                f"{folder} is a folder, but it holds no release. Name a model file, or a folder "
                "that `pipeline-alex release` wrote."
            )
        if not isinstance(stored := read_json(path := folder / MANIFEST), dict):
            raise PipelineError(f"{path} is damaged. Copy the release again.")
        check_format(path, stored.pop("format", None), _FORMAT)
        return cls.from_stored(stored, path)

    def stored(self) -> Stored:
        return {"format": _FORMAT, **super().stored()}

    @property
    def files(self) -> list[str]:
        names = self.model.onnx_file, self.model.seen_file, self.entries_file, self.photos_file
        return [name for name in names if name]

    def entries(self, folder: Path) -> "ReleasedEntries":
        path = checked_file(folder, self.entries_file)
        return ReleasedEntries.from_stored(read_json(path), path)

    def records(self, folder: Path) -> NDArray[np.void]:
        """`Photos.records`, for the entries."""
        return np.load(checked_file(folder, self.photos_file), allow_pickle=False)


class ReleasedEntries(Record):
    """The catalogue. Each list has a value for each photo."""

    label: list[str]
    variant: list[str]
    columns: list[dict[str, str]]
    picture: list[str]  # its file in pictures/
    picture_content: list[str]
    # By these, the next release knows a photo without embedding it:
    content: list[str]  # of the photo's file
    pixels: list[str]  # a hash of its pixels, as the model frames them
    corrections: tuple[str, ...] = ()  # a hash of each row that the project had


def is_release(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def name_by_content(path: Path) -> str:
    """Renames a new file of a release, and returns its name."""
    return path.rename(path.with_stem(f"{path.stem}-{digest_file(path)}")).name


def checked_file(folder: Path, name: str) -> Path:
    path = folder / Path(name).name
    if not (path.is_file() and path.stem.endswith(digest_file(path))):
        raise PipelineError(
            f"{path} is missing or damaged. If the release is being copied, wait until that ends. "
            "Otherwise copy it again."
        )
    return path
