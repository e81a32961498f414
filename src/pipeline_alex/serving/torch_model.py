"""A model.pt or a snapshot, run by torch."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pipeline_alex.dataset.walk import stamp
from pipeline_alex.files import digest_file
from pipeline_alex.images.decode import Pixels
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.device import explained_memory_errors, find_hardware
from pipeline_alex.models.encode import forward, network_chunk_size
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.serving.model import Model
from pipeline_alex.tasks import task_named

_FREE_MEMORY = "Stop what else is using it, or give --device cpu."


class PredictorModule(nn.Module):
    """uint8 `(N, H, W, 3)` in, and the task's embeddings or outputs out."""

    def __init__(self, network: Network, finish: Callable[[Network, Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.finish = network, finish

    def forward(self, images: Tensor) -> Tensor:
        return self.finish(self.network, self.network.features(images))


class TorchModel(Model):
    def __init__(self, path: Path, device: str = "auto", trust: Collection[str] = ()) -> None:
        self.file, self.stamp = path.absolute(), stamp(path)
        stored = Checkpoint.read(path)
        self.hardware, self.spec = find_hardware(device), stored.spec
        self.provenance, self.calibration = stored.provenance, stored.calibration
        self.predictor = task_named(self.spec.task).predictor(stored.calibration)
        self.path, self.task, self.classes = path, self.spec.task, self.spec.classes
        self.framing = self.spec.framing
        self.matching, self.tag_rule = self.predictor.matching, self.predictor.tag_rule
        self.batch_size = network_chunk_size(self.spec, self.hardware.device)
        self.network = stored.network(trust, path)
        with self.hardware.exclusive():
            self.hardware.place(self.network)

    @cached_property
    def digest(self) -> str | None:
        with suppress(OSError):
            found = digest_file(self.file)
            return found if stamp(self.file) == self.stamp else None
        return None

    def embed_pixels(self, images: list[Pixels]) -> Floats:
        return self._forward(PredictorModule(self.network, self.predictor.embeddings), images)

    def outputs_of_pixels(self, images: list[Pixels]) -> Floats:
        return self._forward(PredictorModule(self.network, self.predictor.outputs), images)

    def embed_known_pixels(self, images: list[Pixels]) -> Floats:
        """Some of the cached features are in half precision, so a row can differ by that much."""
        with self.hardware.exclusive(), explained_memory_errors(_FREE_MEMORY), torch.no_grad():
            features = self._read_features(np.stack(images)).to(self.hardware.device)
            return self.predictor.embeddings(self.network, features).cpu().numpy()

    def _forward(self, module: PredictorModule, images: list[Pixels]) -> Floats:
        with self.hardware.exclusive(), explained_memory_errors(_FREE_MEMORY):
            return forward(module, np.stack(images), self.hardware.device).numpy()

    @cached_property
    def _read_features(self) -> Callable[[Pixels], Tensor]:
        as_trained = find_hardware(self.hardware.device.type, precision="auto")
        return FeatureCache(as_trained).reader(self.network)
