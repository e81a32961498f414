"""A trained model with its project's feature cache, as a task is given it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from pipeline_alex.images.decode import Pixels
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.encode import collected
from pipeline_alex.models.features import FeatureCache, LooseImages
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.probe.fit import ProbeFitter
from pipeline_alex.tasks.parts import ProbeInputs
from pipeline_alex.workspace import Project


@dataclass
class ProjectModel:
    project: Project
    data: Packed
    checkpoint: Checkpoint
    cache: FeatureCache

    def __post_init__(self) -> None:
        self.framing, self._settings = self.checkpoint.spec.framing, self.project.config.train

    @cached_property
    def network(self) -> Network:
        origin = self.project.results("train") / "model.pt"
        return self.cache.hardware.place(
            self.checkpoint.network(self._settings.model_names, origin)
        )

    def outputs(self, split: Split, sample_size: int | None = None) -> Tensor:
        """Also for the images that are not scored."""
        blocks = self.cache.outputs(self.network, split, range(count := split.count(sample_size)))
        return collected(blocks, count)

    def outputs_of_pixels(self, images: list[Pixels]) -> Tensor:
        loose = LooseImages("changed copies", images)
        return torch.cat(list(self.cache.outputs(self.network, loose, range(len(images)))))

    def probe_inputs(self) -> ProbeInputs | None:
        choice, settings = self.checkpoint.choice, self._settings
        is_fine_tuned = self.checkpoint.epoch and not settings.is_frozen
        if not (choice and choice.probe_settings) or is_fine_tuned or settings.start_from:
            return None
        reduction = ProbeFitter(self.project, self.data, self.cache).reduction(choice)
        return ProbeInputs(reduction.of("train"), reduction.of("val"), choice.probe_settings)
