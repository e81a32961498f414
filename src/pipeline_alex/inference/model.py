"""A trained model, ready for files, PIL images and arrays."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from pipeline_alex.console import Progress, log
from pipeline_alex.errors import PipelineError
from pipeline_alex.images.decode import BadImage, Pixels, load_pixels, to_pixels
from pipeline_alex.machine import usable_cores
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.device import find_hardware
from pipeline_alex.models.features import chunk_size
from pipeline_alex.models.network import Network
from pipeline_alex.tasks import task_named

ImageLike: TypeAlias = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
Images: TypeAlias = ImageLike | Iterable[ImageLike]
Floats: TypeAlias = NDArray[np.float32]


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    runners_up: tuple[tuple[str, float], ...]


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

    def stream(self, paths: list[str], answerer: Answerer) -> Iterator[tuple[list[str], Floats]]:
        """A few files at a time. A bad one is reported and left out."""
        with Progress("images", len(paths)) as progress:
            for chunk, loaded in self._loaded(paths):
                good = {}
                for path, pixels in zip(chunk, loaded, strict=True):
                    if isinstance(pixels, BadImage):
                        log.warning(f"{path} is left out: {pixels.reason}")
                    else:
                        good[path] = pixels
                progress.advance(len(chunk))
                if good:
                    yield list(good), self._run(answerer, list(good.values()))

    def _all(self, images: Any, answerer: Answerer) -> Floats:
        one_array = isinstance(images, np.ndarray) and (
            images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))
        )
        if one_array or isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        parts = []
        for chunk, loaded in self._loaded(images):
            for image, pixels in zip(chunk, loaded, strict=True):
                if isinstance(pixels, BadImage):
                    raise PipelineError(f"{image}: {pixels.reason}")
            parts.append(self._run(answerer, loaded))
        blank = np.zeros((*self.size, 3), np.uint8)
        return np.concatenate(parts) if parts else self._run(answerer, [blank])[:0]

    def _loaded(self, images: Iterable[Any]) -> Iterator[tuple[list[Any], list[Any]]]:
        """The next chunk is decoded while the model works on this one."""
        size, remaining = chunk_size(self.size, self.hardware.device), iter(images)
        with ThreadPoolExecutor(usable_cores()) as pool:
            chunk = list(islice(remaining, size))
            loading = pool.map(self._pixels, chunk)
            while chunk:
                ready = chunk, list(loading)
                chunk = list(islice(remaining, size))
                loading = pool.map(self._pixels, chunk)
                yield ready

    def _pixels(self, image: ImageLike) -> Pixels | BadImage:
        framing = self.network.framing
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.shape[2:] not in ((), (1,), (3,), (4,)):
                raise PipelineError(
                    f"an image array must be uint8 (H, W, 3), not {image.dtype} {image.shape}."
                )
            image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
        if isinstance(image, Image.Image):
            return to_pixels(image, framing)
        try:
            return load_pixels(image, framing)
        except BadImage as error:
            return error

    @torch.no_grad()
    def _run(self, answerer: Answerer, images: list[Pixels]) -> Floats:
        outputs: Tensor = answerer(torch.from_numpy(np.stack(images)).to(self.hardware.device))
        return outputs.cpu().numpy()
