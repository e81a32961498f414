"""The model that tuning starts from: new, fitted in closed form, or taken from another run."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from pipeline_alex.config.schema import View
from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.models.checkpoint import Checkpoint, Choice
from pipeline_alex.models.encoders import open_encoder
from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.spec import (
    GRID_NUMBERS,
    MIXED_PATCH_NUMBERS,
    MIXED_PYRAMID_NUMBERS,
    EncoderSpec,
    NetworkSpec,
    Size,
    TowerSpec,
)
from pipeline_alex.models.tower import centre, is_pyramid, survives_cut
from pipeline_alex.models.weights import load_weights, weights_of
from pipeline_alex.packing.packed import Packed
from pipeline_alex.packing.summaries import MEAN
from pipeline_alex.training.fit.choose import choose
from pipeline_alex.training.fit.first_views import first_views
from pipeline_alex.training.fit.ladder import LADDER, TRILLION, Rung
from pipeline_alex.training.fit.partly import better_on_val, fit_partly
from pipeline_alex.training.fit.race import Race
from pipeline_alex.training.fit.reducing import reduce
from pipeline_alex.training.fit.solve import fit, with_head
from pipeline_alex.training.fit.validation import lacks_val
from pipeline_alex.training.fit.views import choice_of, describe, usual_grids
from pipeline_alex.workspace import Project

_ADAPT_IMAGES = 512


class Builder:
    def __init__(self, project: Project, data: Packed) -> None:
        self.project, self.config, self.data = project, project.config, data
        self.crop = self.config.train.augment.crop or data.framing.size
        self.objective = project.task.objective(data, self.config.train)

    def plain(self) -> Checkpoint:
        """First weights, under a new head."""
        views = self.config.train.views or [View(model=self._names()[0])]
        network = self.network(list(views), head=self.objective.head_width(), unit=False)
        return Checkpoint(spec=network.spec, weights=weights_of(network))

    def chosen(self, cache: FeatureCache) -> Choice:
        """The views to fit on."""
        train = self.config.train
        if train.views:
            return choice_of(list(train.views), ())
        operations = (train.budget or math.inf) * TRILLION / (2 if train.mirror_average else 1)
        if lacks_val(self.data, train):
            names = self._names()
            views = first_views(self.project, self.data, names, self.crop, operations, self._rungs)
            return choice_of(views, ())
        if train.budget:
            race = Race(self.data, self.objective, cache, self.crop, operations, self.network)
            return race.run(self._names(), self._rungs)
        views = [view for name in self._names() for view in self._offered(name)]
        if len(views) == 1:
            return choice_of(views, ())
        return choose(cache.hardware.place(self.network(views)), self.data, self.objective, cache)

    def fitted(self, choice: Choice, cache: FeatureCache) -> Checkpoint:
        train, views = self.config.train, choice.views
        network = cache.hardware.place(self.network(views))
        data, calibration, is_first = self.data, None, lacks_val(self.data, train)
        reduced = reduce(network, data, cache, train)
        if is_first:
            solution, calibration = fit_partly(self.project, data, reduced, views)
        else:
            solution = fit(reduced, data, self.objective)
        if data.learns_from_unlabelled and not is_first:
            both, _ = fit_partly(self.project, data, reduced, views)
            solution = better_on_val(self.objective, reduced.joined("val"), solution, both)
        spec, head = with_head(network.spec, reduced, solution)
        log.info(f"fit: {' + '.join(map(describe, views))}; {solution.method}")
        return Checkpoint(
            spec=spec,
            weights=weights_of(network) | head,
            choice=choice.replace(method=solution.method),
            calibration=calibration.stored() if calibration else None,
        )

    def taken_from(self, path: Path) -> Checkpoint:
        """Another run's model. Its head is kept if it answers the same question."""
        other = Checkpoint.read(path)
        old = other.spec
        if old.framing.size != self.data.framing.size or old.crop != self.crop:
            raise PipelineError(
                f"train.start_from: {path} was trained at pack.size {list(old.framing.size)} "
                f"with a crop of {list(old.crop)}. Use the same."
            )
        taken = other.network(self.config.train.model_names, path)
        keeps_head = (old.task, old.classes) == (self.config.task, self.objective.classes)
        head = old.head if keeps_head else self.objective.head_width()
        torch.manual_seed(self.config.train_seed)
        spec = self._spec(old.towers, old.projection, head).replace(mixed=old.mixed)
        network = Network(spec, [tower.encoder for tower in taken.each_tower])
        kept = {k: w for k, w in other.weights.items() if keeps_head or not k.startswith("head.")}
        load_weights(network, kept, strict=False)
        log.info(f"train: starting from the model in {path}{'' if keeps_head else ', new head'}")
        return Checkpoint(spec=spec, weights=weights_of(network), choice=other.choice)

    def network(self, views: list[View], *, head: int = 0, unit: bool = True) -> Network:
        layers: dict[View, list[int | None]] = defaultdict(list)
        for view in dict.fromkeys(views):
            layers[view.model_copy(update={"layer": None})].append(view.layer)
        torch.manual_seed(self.config.train_seed)
        towers, encoders = [], []
        for view, wanted in layers.items():
            encoder, spec = self._open(view.model, view.size)
            towers.append(self._tower(encoder, spec, view, wanted, unit))
            encoders.append(encoder)
        network = Network(self._spec(towers, 0, head), encoders)
        train = self.data["train"] or self.data.unlabelled
        for tower in network.each_tower:
            tower.use_mean_image(torch.from_numpy(np.load(self.project.results("mean") / MEAN)))
            if type(tower.encoder).adapt is not Encoder.adapt:
                sample = torch.from_numpy(train.take(range(min(_ADAPT_IMAGES, len(train)))))
                tower.encoder.adapt(tower.normalised(centre(sample, self.crop)))
        return network

    def _tower(
        self, encoder: Encoder, spec: EncoderSpec, view: View, layers: list[int | None], unit: bool
    ) -> TowerSpec:
        grids = [layer for layer in layers if layer is not None]
        size = view.size or self.crop
        pyramid = bool(grids) and is_pyramid(encoder, size, view.model)
        mixed_numbers = MIXED_PYRAMID_NUMBERS if pyramid else MIXED_PATCH_NUMBERS
        is_fine = view.size and unit and 0 not in grids  # the first layer's is huge, and for colour
        return TowerSpec(
            encoder=spec,
            grey=view.grey,
            layers=layers,
            root=pyramid,
            unit=unit,
            grid_numbers=mixed_numbers if is_fine else GRID_NUMBERS,
            size=view.size,
            cut=grids == layers and survives_cut(encoder, size, grids),
        )

    def _spec(self, towers: list[TowerSpec], projection: int, head: int) -> NetworkSpec:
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

    def _names(self) -> tuple[str, ...]:
        train = self.config.train
        return train.candidates if train.model == "auto" else (train.model,)

    def _open(self, name: str, size: Size | None = None) -> tuple[Encoder, EncoderSpec]:
        """Anew each time: the network that gets an encoder takes it to its device."""
        return open_encoder(Request(name, size or self.crop, self.config.train, self.project.root))

    def _rungs(self, name: str) -> list[Rung]:
        """The passes that an encoder enters a race with. An unknown one's cost is not counted."""
        if not (rungs := [rung for rung in LADDER if rung.name == name]):
            encoder = self._open(name)[0]
            pyramid = is_pyramid(encoder, self.crop, name)
            grids = usual_grids(encoder.depth, pyramid=pyramid)
            rungs = [Rung(name, grids=grids, grey=True)] if pyramid else []
            rungs.append(Rung(name, grids=grids))
        if self.project.task.names_colours:
            rungs = [replace(rung, grids=rung.colour_grids + rung.grids) for rung in rungs]
        if self.project.task.ignores_colour and any(rung.grey for rung in rungs):
            # A coloured grid can tie with the grey on a sample, but gains less from more images.
            return [rung if rung.grey else replace(rung, grids=()) for rung in rungs]
        return [rung for rung in rungs if not rung.grey]

    def _offered(self, name: str) -> list[View]:
        """All of an encoder's views, where no budget limits them."""
        encoder = self._open(name)[0]
        pyramid = is_pyramid(encoder, self.crop, name)
        grids = usual_grids(encoder.depth, pyramid=pyramid)
        views = [View(model=name, layer=layer) for layer in (None, *grids)]
        # Grey costs a second pass, so only a cheap encoder gets one.
        if pyramid and self.project.task.ignores_colour:
            views += [View(model=name, layer=layer, grey=True) for layer in grids]
        return views
