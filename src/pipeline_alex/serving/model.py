"""A trained model, ready for files, uploads, PIL images and arrays, whichever runtime it is on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.console import Progress, log
from pipeline_alex.dataset.hashing import hash_bytes
from pipeline_alex.dataset.walk import Stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.box import Box
from pipeline_alex.images.decode import Framing, Pixels, decode
from pipeline_alex.images.opening import BadImage, file_bytes
from pipeline_alex.images.sources import ImageLike, is_one_image, pixels_of
from pipeline_alex.machine import usable_cores
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.matching.photos import Photos, appearance_of
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.records import Stored
from pipeline_alex.tasks.tag.thresholds import TagThresholds

Images: TypeAlias = ImageLike | Iterable[ImageLike]
RunModel: TypeAlias = Callable[[list[Pixels]], NDArray[Any]]  # like `Model.embed_pixels`
Reader: TypeAlias = Callable[[str], tuple[str, Pixels]]  # like `Model.read_file`
_Source = TypeVar("_Source")
_Loaded = TypeVar("_Loaded")


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    runners_up: tuple[tuple[str, float], ...]
    tags: tuple[tuple[str, float], ...] | None = None  # all that apply, if several can


@dataclass(frozen=True)
class FileOutputs:
    paths: list[str]
    contents: list[str]  # hashes of the very bytes that were decoded
    values: NDArray[Any]


class Model(ABC):
    """Made by `pipeline_alex.load`. Its public parts are task, classes, size, embed and predict."""

    path: Path  # as the user named it
    file: Path  # the one that changes when the model is replaced
    stamp: Stamp  # of that file, from before it was read
    is_release = False
    task: str
    classes: list[str]
    framing: Framing
    batch_size: int
    calibration: Stored | None  # the task's own record, from which the next two come
    matching: MatchCalibration | None
    tag_rule: TagThresholds | None

    @cached_property
    @abstractmethod
    def digest(self) -> str | None:
        """Of its model.pt. None if another file had taken its place by the first asking."""

    @abstractmethod
    def embed_pixels(self, images: list[Pixels]) -> Floats: ...

    @abstractmethod
    def outputs_of_pixels(self, images: list[Pixels]) -> Floats: ...

    @abstractmethod
    def embed_known_pixels(self, images: list[Pixels]) -> Floats:
        """Like `embed_pixels`, but from what is stored about these images, where something is."""

    @property
    def name(self) -> str:
        """What answers and logs call it."""
        return (self.digest or "unknown")[:8]

    @property
    def size(self) -> tuple[int, int]:
        return self.framing.size

    def embed(self, images: Images, box: Sequence[float] | None = None) -> Floats:
        """A row of length 1 for each image, or for its part at `box`: x, y, width and height."""
        return self.run_on(images, self.embed_pixels, None if box is None else Box.of(box))

    def predict(self, images: Images, top: int = 5) -> list[Prediction]:
        self.check_has_classes()
        return self.ranked(self.outputs(images), top)

    def outputs(self, images: Images) -> Floats:
        """What the model is for: a probability for each of its classes, or else embeddings."""
        return self.run_on(images, self.outputs_of_pixels)

    def describe_pixels(self, images: list[Pixels]) -> NDArray[np.void]:
        """All that a catalogue compares, as `Photos.records`."""
        return Photos(self.embed_pixels(images), appearance_of(images)).records()

    def describe_known_pixels(self, images: list[Pixels]) -> NDArray[np.void]:
        return Photos(self.embed_known_pixels(images), appearance_of(images)).records()

    def check_has_classes(self) -> None:
        if not self.classes:
            raise PipelineError(
                "the model matches images, and has no classes. Use assign, search or embed."
            )

    def ranked(self, probabilities: Floats, top: int) -> list[Prediction]:
        predictions, tag_rule = [], self.tag_rule
        for row in probabilities:
            order, tags = np.argsort(-row, kind="stable"), None
            if tag_rule:
                is_offered = tag_rule.applicable(row[None])[0, order]
                order = order[is_offered] if is_offered.any() else order
                applying = np.flatnonzero(tag_rule.applying(row[None]))
                tags = tuple((self.classes[number], float(row[number])) for number in applying)
            first, *others = ((self.classes[n], float(row[n])) for n in order[: max(1, top)])
            predictions.append(Prediction(*first, tuple(others), tags))
        return predictions

    def read_file(self, path: str, box: Box | None = None) -> tuple[str, Pixels]:
        """The hash of the bytes that were decoded, and their pixels."""
        with file_bytes(path) as data:
            return hash_bytes(data).stored(), decode(data, self.framing, box)

    def stream(
        self, paths: list[str], run: RunModel, read: Reader | None = None
    ) -> Iterator[FileOutputs]:
        """A few files at a time. A bad one is reported and left out."""

        def load(path: str) -> tuple[str, Pixels] | str:
            try:
                return (read or self.read_file)(path)
            except BadImage as error:
                return error.reason

        with Progress("images", len(paths)) as progress:
            for chunk in self._loaded(paths, load):
                good = []
                for path, loaded in chunk:
                    if isinstance(loaded, str):
                        log.warning(f"{path} is left out: {loaded}")
                    else:
                        good.append((path, *loaded))
                progress.advance(len(chunk))
                if good:
                    names, contents, pixels = map(list, zip(*good, strict=True))
                    yield FileOutputs(names, contents, run(pixels))

    def run_on(
        self, images: Any, run: RunModel, box: Box | None = None, start: int = 0
    ) -> NDArray[Any]:
        """A bad image is an error, which numbers it from `start` if it has no path."""

        def load(numbered: tuple[int, ImageLike]) -> Pixels:
            number, image = numbered
            try:
                return pixels_of(image, self.framing, box)
            except BadImage as error:
                name = image if isinstance(image, str | PathLike) else f"image {number}"
                raise PipelineError(f"{name}: {error.reason}") from error

        chunks = self._loaded(enumerate([images] if is_one_image(images) else images, start), load)
        parts = [run([pixels for _, pixels in chunk]) for chunk in chunks]
        blank = np.zeros((*self.size, 3), np.uint8)
        return np.concatenate(parts) if parts else run([blank])[:0]

    def _loaded(
        self, images: Iterable[_Source], load: Callable[[_Source], _Loaded]
    ) -> Iterator[list[tuple[_Source, _Loaded]]]:
        """The next chunk is decoded while the model works on this one."""
        size, remaining = self.batch_size, iter(images)
        with ThreadPoolExecutor(usable_cores()) as pool:
            chunk = list(islice(remaining, size))
            loading = pool.map(load, chunk)
            while chunk:
                ready = list(zip(chunk, loading, strict=True))
                chunk = list(islice(remaining, size))
                loading = pool.map(load, chunk)
                yield ready
