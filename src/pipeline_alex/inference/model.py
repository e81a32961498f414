"""A trained model, ready for files, uploads, PIL images and arrays."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
from pipeline_alex.images.decode import Pixels, decode
from pipeline_alex.images.opening import BadImage, file_bytes
from pipeline_alex.images.sources import ImageLike, is_one_image, pixels_of
from pipeline_alex.machine import usable_cores
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.device import find_hardware
from pipeline_alex.models.features import chunk_size
from pipeline_alex.models.network import Network
from pipeline_alex.tasks import task_named

Images: TypeAlias = ImageLike | Iterable[ImageLike]
Floats: TypeAlias = NDArray[np.float32]
_Source = TypeVar("_Source")
_Loaded = TypeVar("_Loaded")


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    runners_up: tuple[tuple[str, float], ...]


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
        self.network = self.hardware.place(stored.network(trust, path))
        self.task: str = stored.spec.task
        self.classes: list[str] = stored.spec.classes
        self.answers = task_named(self.task).answers(stored.calibration)  # a snapshot has none
        self.size: tuple[int, int] = self.network.framing.size

    def embed(self, images: Images) -> Floats:
        """A row of length 1 for each image. An array is uint8 RGB, of any size."""
        return self._all(images, self.embedder())

    def predict(self, images: Images, top: int = 5) -> list[Prediction]:
        return self.ranked(self._all(images, self.classifier()), top)

    def outputs(self, images: Images) -> Floats:
        """What the model is for: a probability for each of its classes, or else embeddings."""
        return self._all(images, self.answerer())

    def embedder(self) -> Answerer:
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
        predictions = []
        for row in probabilities:
            order = np.argsort(-row, kind="stable")[: max(1, top)]
            first, *others = ((self.classes[number], float(row[number])) for number in order)
            predictions.append(Prediction(*first, tuple(others)))
        return predictions

    def stream(self, paths: list[str], answerer: Answerer) -> Iterator[Answered]:
        """A few files at a time. A bad one is reported and left out."""

        def load(path: str) -> tuple[str, Pixels] | str:
            try:
                with file_bytes(path) as data:
                    return hash_bytes(data).stored(), decode(data, self.network.framing)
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
                    read, contents, pixels = zip(*good, strict=True)
                    yield Answered(list(read), list(contents), self._run(answerer, list(pixels)))

    def _all(self, images: Any, answerer: Answerer) -> Floats:
        def load(numbered: tuple[int, ImageLike]) -> Pixels:
            number, image = numbered
            try:
                return pixels_of(image, self.network.framing)
            except BadImage as error:
                name = image if isinstance(image, str | PathLike) else f"image {number}"
                raise PipelineError(f"{name}: {error.reason}") from error

        chunks = self._loaded(enumerate([images] if is_one_image(images) else images), load)
        parts = [self._run(answerer, [pixels for _, pixels in chunk]) for chunk in chunks]
        blank = np.zeros((*self.size, 3), np.uint8)
        return np.concatenate(parts) if parts else self._run(answerer, [blank])[:0]

    def _loaded(
        self, images: Iterable[_Source], load: Callable[[_Source], _Loaded]
    ) -> Iterator[list[tuple[_Source, _Loaded]]]:
        """The next chunk is decoded while the model works on this one."""
        size, remaining = chunk_size(self.size, self.hardware.device), iter(images)
        with ThreadPoolExecutor(usable_cores()) as pool:
            chunk = list(islice(remaining, size))
            loading = pool.map(load, chunk)
            while chunk:
                ready = list(zip(chunk, loading, strict=True))
                chunk = list(islice(remaining, size))
                loading = pool.map(load, chunk)
                yield ready

    @torch.no_grad()
    def _run(self, answerer: Answerer, images: list[Pixels]) -> Floats:
        outputs: Tensor = answerer(torch.from_numpy(np.stack(images)).to(self.hardware.device))
        return outputs.cpu().numpy()
