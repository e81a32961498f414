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
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.device import explained_memory_errors, find_hardware
from pipeline_alex.models.features import network_chunk_size
from pipeline_alex.models.network import Network
from pipeline_alex.tasks import task_named

Images: TypeAlias = ImageLike | Iterable[ImageLike]
Floats: TypeAlias = NDArray[np.float32]
Forward: TypeAlias = Callable[[Tensor], Tensor]  # of uint8 `(N, H, W, 3)`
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
class Answered:
    paths: list[str]
    contents: list[str]  # hashes of the very bytes that were decoded
    values: Floats


class Answerer(nn.Module):
    """uint8 `(N, H, W, 3)` in, and one kind of the task's answers out."""

    def __init__(self, network: Network, answer: Callable[[Network, Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.answer = network, answer

    def forward(self, images: Tensor) -> Tensor:
        return self.answer(self.network, images)


class Model:
    """Made by `pipeline_alex.load`. Its public parts are task, classes, size, embed and predict."""

    def __init__(self, path: Path, device: str = "auto", trust: Collection[str] = ()) -> None:
        self.stamp = stamp(path)  # before it is read, to tell later whether it was replaced
        stored = Checkpoint.read(path)
        self.path, self.hardware = path, find_hardware(device)
        self.spec, self._unbuilt = stored.spec, (stored, trust)
        self.task: str = stored.spec.task
        self.classes: list[str] = stored.spec.classes
        self.answers = task_named(self.task).answers(stored.calibration)
        self.framing = stored.spec.framing
        self.size: tuple[int, int] = self.framing.size
        self.batch_size = network_chunk_size(self.spec, self.hardware.device)
        self._start()

    def _start(self) -> None:
        self.network.eval()  # built now, so that a model that cannot be is refused now

    @cached_property
    def network(self) -> Network:
        stored, trust = self._unbuilt
        network = stored.network(trust, self.path)
        with self.hardware.exclusive():
            self.hardware.place(network)
        del self._unbuilt  # or the weights would be held twice
        return network

    @cached_property
    def digest(self) -> str | None:
        """Of the file that was read. None if another had taken its place by the first asking."""
        with suppress(OSError):
            found = digest_file(self.path)
            return found if stamp(self.path) == self.stamp else None
        return None

    def embed(self, images: Images, box: Sequence[float] | None = None) -> Floats:
        """A row of length 1 for each image, or for its part at `box`: x, y, width and height."""
        return self._all(images, self.embedder(), None if box is None else Box.of(box))

    def predict(self, images: Images, top: int = 5) -> list[Prediction]:
        return self.ranked(self._all(images, self.classifier()), top)

    def outputs(self, images: Images) -> Floats:
        """What the model is for: a probability for each of its classes, or else embeddings."""
        return self._all(images, self.answerer())

    def embedder(self) -> Forward:
        return Answerer(self.network, self.answers.embeddings).eval()

    def answerer(self) -> Answerer:
        return Answerer(self.network, self.answers.outputs).eval()

    def classifier(self) -> Answerer:
        if not self.classes:
            raise PipelineError(
                f"{self.path} matches images, and has no classes. Use embed, search or group."
            )
        return self.answerer()

    def ranked(self, probabilities: Floats, top: int) -> list[Prediction]:
        predictions, selection = [], self.answers.selection
        for row in probabilities:
            order = np.argsort(-row, kind="stable")[: max(1, top)]
            first, *others = ((self.classes[number], float(row[number])) for number in order)
            tags = None
            if selection:
                applying = np.flatnonzero(selection.applying(row[None]))
                tags = tuple((self.classes[number], float(row[number])) for number in applying)
            predictions.append(Prediction(*first, tuple(others), tags))
        return predictions

    def read_file(self, path: str, box: Box | None = None) -> tuple[str, Pixels]:
        """The hash of the bytes that were decoded, and their pixels."""
        with file_bytes(path) as data:
            return hash_bytes(data).stored(), decode(data, self.framing, box)

    def stream(
        self, paths: list[str], answerer: Forward, read: Reader | None = None
    ) -> Iterator[Answered]:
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
                    yield Answered(names, contents, self.run(answerer, pixels))

    def _all(self, images: Any, answerer: Forward, box: Box | None = None) -> Floats:
        def load(numbered: tuple[int, ImageLike]) -> Pixels:
            number, image = numbered
            try:
                return pixels_of(image, self.framing, box)
            except BadImage as error:
                name = image if isinstance(image, str | PathLike) else f"image {number}"
                raise PipelineError(f"{name}: {error.reason}") from error

        chunks = self._loaded(enumerate([images] if is_one_image(images) else images), load)
        parts = [self.run(answerer, [pixels for _, pixels in chunk]) for chunk in chunks]
        blank = np.zeros((*self.size, 3), np.uint8)
        return np.concatenate(parts) if parts else self.run(answerer, [blank])[:0]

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

    @torch.no_grad()
    def run(self, answerer: Forward, images: list[Pixels]) -> Floats:
        pixels = torch.from_numpy(np.stack(images))
        with self.hardware.exclusive(), explained_memory_errors(_FREE_MEMORY):
            return answerer(pixels.to(self.hardware.device)).cpu().numpy()
