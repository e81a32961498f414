"""Building networks from a project's settings, around encoders with their first weights."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.files import digest_file
from pipeline_alex.models.encoders import open_encoder
from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.models.network import Network
from pipeline_alex.models.spec import (
    COARSE_MAP_VALUES,
    CONV_MAP_VALUES,
    VIT_MAP_VALUES,
    EncoderSpec,
    NetworkSpec,
    Size,
    TowerSpec,
)
from pipeline_alex.models.tower import can_truncate, centre, is_hierarchical
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.summaries import MEAN
from pipeline_alex.probe.backbones import BACKBONES, Backbone
from pipeline_alex.workspace import Project

_ADAPT_IMAGES = 512


class NetworkFactory:
    def __init__(self, project: Project, data: Packed) -> None:
        self.project, self.config, self.data = project, project.config, data
        train = self.config.train
        self.crop = train.augment.crop or data.framing.size
        self.objective = project.task.objective(data, train)
        names = train.candidates if train.model == "auto" else (train.model,)
        self.encoder_names = sorted(names, key=_strength)

    def network(
        self, sources: list[FeatureSource], *, head: int = 0, for_probe: bool = True
    ) -> Network:
        """Sources that differ only in their layer share a tower, and so one forward pass."""
        layers_by_tower: dict[FeatureSource, list[int | None]] = defaultdict(list)
        for source in dict.fromkeys(sources):
            layers_by_tower[source.model_copy(update={"layer": None})].append(source.layer)
        torch.manual_seed(self.config.train_seed)
        towers, encoders = [], []
        for source, layers in layers_by_tower.items():
            encoder, spec = self._open(source.model, source.size)
            towers.append(self._tower(encoder, spec, source, layers, for_probe))
            encoders.append(encoder)
        network = Network(self.spec(towers, projection=0, head=head), encoders)
        train = self.data["train"] or self.data.unlabelled
        for tower in network.each_tower:
            tower.use_mean_image(torch.from_numpy(np.load(self.project.results("mean") / MEAN)))
            if type(tower.encoder).adapt is not Encoder.adapt:
                sample = torch.from_numpy(train.take(range(min(_ADAPT_IMAGES, len(train)))))
                tower.encoder.adapt(tower.normalised(centre(sample, self.crop)))
        return network

    def spec(self, towers: list[TowerSpec], projection: int, head: int) -> NetworkSpec:
        return NetworkSpec(
            task=self.config.task,
            framing=self.data.framing,
            crop=self.crop,
            padded=self.config.train.augment.pad > 0,
            classes=self.objective.classes,
            mirror_average=self.config.train.mirror_average,
            towers=towers,
            projection=projection,
            head=head,
        )

    def backbones(self, name: str) -> list[Backbone]:
        """The forward passes of an encoder that are worth trying for this task, cheapest first."""
        task = self.project.task
        backbones = [each for each in BACKBONES if each.name == name] or self._unlisted(name)
        if not self.config.train.budget:  # nothing needs to be scaled down
            backbones = [replace(each, sides=None) for each in backbones]
        if task.predicts_colour:
            backbones = [replace(b, map_layers=b.colour_layers + b.map_layers) for b in backbones]
        if task.ignores_colour and any(each.grey for each in backbones):
            # A colour map can tie with the grey one on a sample, but gains less from more images.
            return [each if each.grey else replace(each, map_layers=()) for each in backbones]
        return [each for each in backbones if not each.grey]

    def _unlisted(self, name: str) -> list[Backbone]:
        """An encoder of unknown cost. Only a convolutional one is cheap enough for a grey pass."""
        encoder, _ = self._open(name)
        depth = encoder.depth
        if depth < 3:
            return [Backbone(name=name)]
        if is_hierarchical(encoder, self.crop, name):
            in_colour = Backbone(name=name, map_layers=(depth - 3, depth - 2))
            return [replace(in_colour, grey=True), in_colour]
        return [Backbone(name=name, map_layers=(depth * 3 // 4 - 1, depth - 1))]

    def _tower(
        self,
        encoder: Encoder,
        spec: EncoderSpec,
        source: FeatureSource,
        layers: list[int | None],
        for_probe: bool,
    ) -> TowerSpec:
        maps = [layer for layer in layers if layer is not None]
        size = source.size or self.crop
        is_convolutional = bool(maps) and is_hierarchical(encoder, size, source.model)
        map_values = CONV_MAP_VALUES if is_convolutional else VIT_MAP_VALUES
        if not for_probe or 0 in maps:  # the first layer's map is huge, and is read for its colour
            map_values = COARSE_MAP_VALUES
        return TowerSpec(
            encoder=spec,
            grey=source.grey,
            layers=layers,
            root=is_convolutional,
            unit=for_probe,
            grid_numbers=map_values,
            size=source.size,
            cut=maps == layers and can_truncate(encoder, size, maps),
        )

    def _open(self, name: str, size: Size | None = None) -> tuple[Encoder, EncoderSpec]:
        """Anew each time: the network that gets an encoder takes it to its device."""
        return open_encoder(Request(name, size or self.crop, self.config.train, self.project.root))


def _strength(name: str) -> int:
    """The usual encoders are listed weakest first. Any other is taken to be stronger."""
    usual = [backbone.name for backbone in BACKBONES]
    return usual.index(name) if name in usual else len(usual)


def encoder_digest(project: Project, name: str) -> list[str]:
    """Hashes of the files, for an encoder that is a folder."""
    folder = project.path(name)
    return [digest_file(file) for file in sorted(folder.glob("[!.]*")) if file.is_file()]
