"""A trained model, ready for files, uploads, PIL images and arrays."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pipeline_alex.console import Progress, log
from pipeline_alex.dataset.hashing import hash_bytes
from pipeline_alex.dataset.walk import stamp
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest_file
from pipeline_alex.images.box import Box
from pipeline_alex.images.decode import Pixels, decode
from pipeline_alex.images.opening import BadImage, file_bytes
from pipeline_alex.images.sources import ImageLike, is_one_image, pixels_of
from pipeline_alex.machine import usable_cores
from pipeline_alex.matching.photos import Photos, appearance_of
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.device import explained_memory_errors, find_hardware
from pipeline_alex.models.encode import forward, network_chunk_size
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.tasks import task_named

Images: TypeAlias = ImageLike | Iterable[ImageLike]
RunModel: TypeAlias = Callable[[list[Pixels]], NDArray[Any]]  # like `Model.embed_pixels`
Reader: TypeAlias = Callable[[str], tuple[str, Pixels]]  # like `Model.read_file`
_FREE_MEMORY = "Stop what else is using it, or give --device cpu."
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


class PredictorModule(nn.Module):
    """uint8 `(N, H, W, 3)` in, and the task's embeddings or outputs out."""

    def __init__(self, network: Network, finish: Callable[[Network, Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.finish = network, finish

    def forward(self, images: Tensor) -> Tensor:
        return self.finish(self.network, self.network.features(images))


class Model:
    """Made by `pipeline_alex.load`. Its public parts are task, classes, size, embed and predict."""

    def __init__(self, path: Path, device: str = "auto", trust: Collection[str] = ()) -> None:
        self.stamp = stamp(path)  # before it is read, to tell later whether it was replaced
        stored = Checkpoint.read(path)
        self.path, self.hardware = path, find_hardware(device)
        self.spec = stored.spec
        self.task: str = stored.spec.task
        self.classes: list[str] = stored.spec.classes
        self.predictor = task_named(self.task).predictor(stored.calibration)
        self.framing = stored.spec.framing
        self.size: tuple[int, int] = self.framing.size
        self.batch_size = network_chunk_size(self.spec, self.hardware.device)
        self.network = stored.network(trust, path)
        with self.hardware.exclusive():
            self.hardware.place(self.network)

    @cached_property
    def digest(self) -> str | None:
        """Of the file that was read. None if another had taken its place by the first asking."""
        with suppress(OSError):
            found = digest_file(self.path)
            return found if stamp(self.path) == self.stamp else None
        return None

    def embed(self, images: Images, box: Sequence[float] | None = None) -> Floats:
        """A row of length 1 for each image, or for its part at `box`: x, y, width and height."""
        return self.run_on(images, self.embed_pixels, None if box is None else Box.of(box))

    def predict(self, images: Images, top: int = 5) -> list[Prediction]:
        self.check_has_classes()
        return self.ranked(self.outputs(images), top)

    def outputs(self, images: Images) -> Floats:
        """What the model is for: a probability for each of its classes, or else embeddings."""
        return self.run_on(images, self.outputs_of_pixels)

    def embed_pixels(self, images: list[Pixels]) -> Floats:
        return self._forward(PredictorModule(self.network, self.predictor.embeddings), images)

    def outputs_of_pixels(self, images: list[Pixels]) -> Floats:
        return self._forward(PredictorModule(self.network, self.predictor.outputs), images)

    def describe_pixels(self, images: list[Pixels]) -> NDArray[np.void]:
        """All that a catalogue compares, as `Photos.records`."""
        return Photos(self.embed_pixels(images), appearance_of(images)).records()

    def describe_trained_pixels(self, images: list[Pixels]) -> NDArray[np.void]:
        """The same, from the features that training has cached, where it has.

        Some of those are in half precision, so an embedding can differ by that much.
        """
        with self.hardware.exclusive(), explained_memory_errors(_FREE_MEMORY), torch.no_grad():
            features = self._read_features(np.stack(images)).to(self.hardware.device)
            embeddings = self.predictor.embeddings(self.network, features).cpu().numpy()
        return Photos(embeddings, appearance_of(images)).records()

    def check_has_classes(self) -> None:
        if not self.classes:
            raise PipelineError(
                f"{self.path} matches images, and has no classes. Use embed, search or group."
            )

    def ranked(self, probabilities: Floats, top: int) -> list[Prediction]:
        predictions, tag_rule = [], self.predictor.tag_rule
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

    def _forward(self, module: PredictorModule, images: list[Pixels]) -> Floats:
        with self.hardware.exclusive(), explained_memory_errors(_FREE_MEMORY):
            return forward(module, np.stack(images), self.hardware.device).numpy()

    @cached_property
    def _read_features(self) -> Callable[[Pixels], Tensor]:
        as_trained = find_hardware(self.hardware.device.type, precision="auto")
        return FeatureCache(as_trained).reader(self.network)
