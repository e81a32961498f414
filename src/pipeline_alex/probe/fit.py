"""From a project's images to a fitted network. Each costly step is kept in the feature cache."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import torch
from torch import nn

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.console import log
from pipeline_alex.files import digest_file
from pipeline_alex.models.checkpoint import Checkpoint, EncoderChoice
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.projection import MapProjection
from pipeline_alex.models.weights import weights_of
from pipeline_alex.packing.packed import CONTENTS, Packed
from pipeline_alex.probe.backbones import TERAFLOP
from pipeline_alex.probe.cold_start import cold_start_sources
from pipeline_alex.probe.networks import NetworkFactory, encoder_digest
from pipeline_alex.probe.reduction import Reduction, reduce_features
from pipeline_alex.probe.selection import EncoderSelection
from pipeline_alex.probe.semi_supervised import fit_semi_supervised
from pipeline_alex.probe.sources import describe, sources_of
from pipeline_alex.probe.validation import lacks_val
from pipeline_alex.records import Record
from pipeline_alex.tasks.parts import LinearProbe
from pipeline_alex.workspace import Project

# All the settings that are read here. A change to any other reuses the results.
_SETTINGS = {
    *("model", "pretrained", "candidates", "views", "fit_images", "mirror_average", "embedding"),
    *("budget", "balance", "precision", "augment", "freeze"),
}
Step = TypeVar("Step", bound=Record)


class ProbeFitter:
    def __init__(
        self, project: Project, data: Packed, cache: FeatureCache, *, fresh: bool = False
    ) -> None:
        self.factory, self.data, self.cache = NetworkFactory(project, data), data, cache
        self.settings = project.config.train
        # The code of a user's own encoder can change unseen.
        self._reuses = not fresh and not any(":" in name for name in self.settings.model_names)
        self._networks: dict[tuple[FeatureSource, ...], Network] = {}

    def choice(self) -> EncoderChoice:
        return self._remembered(EncoderChoice, self._choose)

    def reduction(self, choice: EncoderChoice) -> Reduction:
        """Of train and the unlabelled images, up to `train.fit_images` of each, and of val."""
        inputs = choice.model_dump(mode="json", include={"views", "train_images"})
        return self._remembered(Reduction, lambda: self._reduce(choice), inputs)

    def checkpoint(self, choice: EncoderChoice) -> Checkpoint:
        return self._remembered(Checkpoint, lambda: self._fit(choice))

    def network(self, sources: list[FeatureSource]) -> Network:
        """With no head, and its encoders as they were published."""
        if (key := tuple(sources)) not in self._networks:
            self._networks[key] = self.cache.hardware.place(self.factory.network(sources))
        return self._networks[key]

    def _choose(self) -> EncoderChoice:
        settings = self.settings
        flops = (settings.budget or math.inf) * TERAFLOP / (2 if settings.mirror_average else 1)
        if settings.views:
            sources = list(dict.fromkeys(settings.views))
        elif lacks_val(self.data, settings):
            sources = cold_start_sources(self.factory, flops)
        else:
            return EncoderSelection(self.factory, self.cache, flops).run()
        return EncoderChoice(tried=[], views=sources, method="")

    def _reduce(self, choice: EncoderChoice) -> Reduction:
        data = learnt_from(self.data, choice)
        splits = (
            [data["train"], data.unlabelled] if data.learns_from_unlabelled else [data["train"]]
        )
        splits = [split for split in splits if len(split)] or [data["val"]]
        return reduce_features(
            self.network(choice.views),
            self.cache,
            fitted_on=dict.fromkeys(splits, self.settings.fit_images),
            others={data["val"]: None},
            has_labels=not lacks_val(data, self.settings),
        )

    def _fit(self, choice: EncoderChoice) -> Checkpoint:
        calibration = None
        reduction, network = self.reduction(choice), self.network(choice.views)
        sources = sources_of(network)
        if choice.train_images:
            log.info(f"fit: the budget covers {len(reduction.of('train')):,} training images")
        elif len(reduction.of("train")) < len(self.data["train"]):
            log.warning("the fit reads only some training images; train.fit_images allows more")
        if lacks_val(self.data, self.settings):
            probe, calibration = fit_semi_supervised(self.factory, reduction, sources)
        else:
            probe = self._fit_with_val(reduction, sources)
        log.info(f"fit: {' + '.join(map(describe, sources))}; {probe.method}")
        return _with_probe(network, reduction, probe).replace(
            choice=choice.replace(method=probe.method, probe_settings=probe.settings),
            calibration=calibration.stored() if calibration else None,
        )

    def _fit_with_val(self, reduction: Reduction, sources: list[FeatureSource]) -> LinearProbe:
        objective, train, val = self.factory.objective, reduction.of("train"), reduction.of("val")
        supervised = objective.fit_probe(train, val, quick=False, widths=reduction.widths)
        if not self.data.learns_from_unlabelled:
            return supervised
        semi_supervised, _ = fit_semi_supervised(self.factory, reduction, sources)
        return max(supervised, semi_supervised, key=lambda p: objective.validate(p(val))["score"])

    def _remembered(
        self, kind: type[Step], compute: Callable[[], Step], more: object = None
    ) -> Step:
        inputs = [kind.__name__, self._inputs, more]
        return self.cache.memoised(kind, inputs, compute, reuse=self._reuses)

    @cached_property
    def _inputs(self) -> object:
        project, data = self.factory.project, self.data
        config = project.config
        return [
            [config.task, config.train_seed, config.index.classes],
            self.settings.model_dump(mode="json", include=_SETTINGS),
            [encoder_digest(project, name) for name in self.settings.model_names],
            digest_file(data.folder / CONTENTS),
        ]


def learnt_from(data: Packed, choice: EncoderChoice | None) -> Packed:
    """Without the training images that the budget does not cover."""
    count = choice.train_images if choice else None
    return data.with_first_train_images(count) if count else data


def _with_probe(network: Network, reduction: Reduction, probe: LinearProbe) -> Checkpoint:
    """Each source's PCA and the probe's projection are folded into one matrix."""
    bases, parts = reduction.bases, probe.projection.split(reduction.widths)
    projection = torch.cat([b.components @ part for b, part in zip(bases, parts, strict=True)])
    maps = reduction.map_modules()
    shapes = [each.shape if isinstance(each, MapProjection) else None for each in maps]
    spec = network.spec.replace(
        projection=projection.shape[1], head=len(probe.bias), mixed=shapes if any(shapes) else None
    )
    weights = weights_of(network) | {
        **nn.ModuleList(maps).state_dict(prefix="projection.mixes."),
        "projection.weight": projection.T.contiguous(),
        "projection.bias": -torch.cat([basis.mean for basis in bases]) @ projection,
        "head.weight": probe.weight.contiguous(),
        "head.bias": probe.bias,
    }
    return Checkpoint(spec=spec, weights=weights)
