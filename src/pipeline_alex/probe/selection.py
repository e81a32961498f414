"""Encoder selection: which feature sources to use, within a budget of FLOPs.

1. Each backbone in turn, weakest first, encodes a sample of train and of val. It takes the
   usual input size if the rest of the budget could encode every image at it, and else a smaller
   one. A frozen classifier or tagger first gives up some training images, to keep resolution.
2. Its pooled output is one candidate, and its feature maps are another (one each, for an encoder
   that is not in `BACKBONES`). Each candidate gets a quick linear probe, which is scored on val.
3. Candidates near the best are also tried in combinations, where the budget pays for those.
4. The best score wins, with small bonuses that settle near ties.

The budget counts arithmetic and not seconds, so a slower machine makes the same choice.
"""

import math
from dataclasses import dataclass, replace
from itertools import combinations, compress

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.console import log
from pipeline_alex.metrics.arrays import Doubles
from pipeline_alex.models.checkpoint import EncoderChoice, ScoredCandidate
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.spec import Size
from pipeline_alex.probe.backbones import Backbone
from pipeline_alex.probe.networks import NetworkFactory
from pipeline_alex.probe.reduction import reduce_features
from pipeline_alex.probe.sources import describe
from pipeline_alex.tasks.parts import LinearProbe

_SAMPLE_IMAGES = 400  # of each split
_IMAGES_PER_CLASS = 5
_MAX_TRAIN_IMAGES = 3000
_MAX_COMBINED = 3
# The training images that are kept, however much resolution the others would buy:
_MIN_TRAIN_SHARE = 1 / 3
_MIN_KEPT_PER_CLASS = 10
_MIN_KEPT_IMAGES = 800
_MIN_LEFT_OUT_SHARE = 0.05  # of all images. Fewer save too little time.
_MIN_VAL_IMAGES = 50  # on fewer, a perfect score may be luck
# Differences in the score on the sample:
_NOISE = 0.005
_CLEAR_LEAD = 0.05
_FAR_BEHIND = 0.15


@dataclass(frozen=True, eq=False)
class Candidate:
    """A backbone's pooled output, or feature maps of it."""

    sources: list[FeatureSource]
    encoder_rank: int  # higher for a stronger encoder
    flops: float  # for each image
    train: Tensor  # reduced features of the sample
    val: Tensor

    @property
    def is_pooled(self) -> bool:
        return self.sources[0].layer is None


Combination = tuple[Candidate, ...]


class EncoderSelection:
    def __init__(self, factory: NetworkFactory, cache: FeatureCache, flops: float) -> None:
        self.factory, self.cache, self.flops_left = factory, cache, flops
        self.data, self.objective = factory.data, factory.objective
        self.candidates: list[Candidate] = []
        self.probes: dict[Combination, LinearProbe] = {}
        self.unaffordable: list[str] = []
        for_classes = min(_IMAGES_PER_CLASS * len(self.objective.classes), _MAX_TRAIN_IMAGES)
        self.train_sample = max(_SAMPLE_IMAGES, for_classes)
        has_scored = self.data["val"].scored[:_SAMPLE_IMAGES].any()
        self.val_sample = _SAMPLE_IMAGES if has_scored else None
        # In coarse steps, so that a few photos more or less seldom change a size.
        self.images = float(2 ** (round(3 * math.log2(self.data.images)) / 3))
        self.spare_images = self._spare_images()
        self.sampled = min(
            self.images, self.train_sample + (self.val_sample or len(self.data["val"]))
        )

    def run(self) -> EncoderChoice:
        for rank, name in enumerate(self.factory.encoder_names):
            for backbone in self.factory.backbones(name):
                if reason := self._reason_to_skip(backbone):
                    log.info(f"choose: {name} is not tried, since {reason}")
                elif size := self._input_size(backbone, rank):
                    self._add_candidates(backbone, rank, size)
                else:
                    log.info(f"choose: train.budget does not reach to {name}")
                    self.unaffordable.append(name)
        best = max(self._affordable_combinations(), key=self._score_with_bonuses)
        tried = [
            ScoredCandidate(
                views=list(map(describe, _sources(combination))),
                score=probe.score,
                headline=probe.headline,
                chosen=combination == best,
            )
            for combination, probe in self.probes.items()
        ]
        return EncoderChoice(
            tried=sorted(tried, key=lambda one: -one.score),
            views=_sources(best),
            method="",
            unaffordable=tuple(self.unaffordable),
            train_images=self._train_images(best),
        )

    def _reason_to_skip(self, backbone: Backbone) -> str | None:
        """Only a costly backbone that offers nothing but its pooled output is ever skipped."""
        is_pooled = np.array([each.is_pooled for each in self.candidates], bool)
        if backbone.map_layers or not backbone.flops_per_pixel or not is_pooled.any():
            return None
        scores = self._subscores()
        best_pooled = scores[is_pooled].max(axis=0)
        best_maps = scores[~is_pooled].max(axis=0, initial=0)
        if (best_maps > best_pooled + _CLEAR_LEAD).all():
            return "it has no feature maps, and those clearly beat pooled features here"
        is_perfect = (scores.max(axis=0) > 1 - _NOISE).all()
        if is_perfect and len(self.data["val"]) >= _MIN_VAL_IMAGES:
            return "nothing is left to gain"
        return None

    def _input_size(self, backbone: Backbone, rank: int) -> Size | None:
        """The first encoder is tried whatever it costs, so any budget ends with a model."""
        flops = self.flops_left / self.images
        if backbone.sides:
            with_fewer_images = self.flops_left / (self.images - self.spare_images)
            usual = backbone.flops_per_pixel * backbone.sides.usual**2
            flops = max(flops, min(usual, with_fewer_images))
        size = backbone.affordable_size(self.factory.crop, flops)
        if size is None and rank == 0:
            return backbone.least_size(self.factory.crop)
        return size

    def _spare_images(self) -> float:
        """The training images that are worth less than resolution, and that nothing else needs."""
        settings, train = self.factory.config.train, len(self.data["train"])
        classes = len(self.objective.classes)
        # Matching searches every image, and fine-tuning and self-training go over them all.
        if not (classes and settings.is_frozen) or self.data.learns_from_unlabelled:
            return 0
        kept = max(_MIN_TRAIN_SHARE * train, _MIN_KEPT_PER_CLASS * classes, _MIN_KEPT_IMAGES)
        return max(0, train - kept) * self.images / self.data.images

    def _train_images(self, combination: Combination) -> int | None:
        """How many the rest of the budget can encode, if that is not all."""
        flops = sum(_passes(combination))
        affordable = self.sampled + self.flops_left / flops if flops else math.inf
        left_out = min(self.spare_images, self.images - affordable)
        if left_out < _MIN_LEFT_OUT_SHARE * self.images:
            return None
        return round(len(self.data["train"]) - left_out * self.data.images / self.images)

    def _add_candidates(self, backbone: Backbone, rank: int, size: Size) -> None:
        grey = " in grey" if backbone.grey else ""
        log.info(f"choose: trying {backbone.name}{grey} at {size[0]}×{size[1]}")
        pooled = FeatureSource(model=backbone.name, grey=backbone.grey, size=size)
        maps = [pooled.model_copy(update={"layer": layer}) for layer in backbone.map_layers]
        sources = maps if backbone.grey else [pooled, *maps]
        reduction = reduce_features(
            self.cache.hardware.place(self.factory.network(sources)),
            self.cache,
            {self.data["train"]: self.train_sample},
            {self.data["val"]: self.val_sample},
            has_labels=True,
        )
        train, val = (
            dict(zip(sources, reduction.of(split).split(reduction.widths, dim=1), strict=True))
            for split in ("train", "val")
        )
        flops = backbone.flops(size)

        def add(own: list[FeatureSource], own_flops: float) -> None:
            features = (torch.cat([split[source] for source in own], 1) for split in (train, val))
            self.candidates.append(Candidate(own, rank, own_flops, *features))

        if pooled in sources:
            add([pooled], flops)
        if not backbone.flops_per_pixel:  # an unlisted encoder, whose best layer is not known
            for each in maps:
                add([each], flops)
        elif maps:
            add(maps, flops * backbone.map_cost_share)
        self.flops_left -= flops * self.sampled

    def _affordable_combinations(self) -> list[Combination]:
        """Each candidate alone, and combinations that can still encode all the other images."""
        scores = self._subscores()
        is_close = (scores > scores.max(axis=0) - _FAR_BEHIND).any(axis=1)
        close = list(compress(self.candidates, is_close))
        flops_per_image = self.flops_left / max(1, self.images - self.sampled)
        found: list[Combination] = [(each,) for each in self.candidates]
        for count in range(2, _MAX_COMBINED + 1):
            found += (c for c in combinations(close, count) if sum(_passes(c)) <= flops_per_image)
        return found

    def _score_with_bonuses(self, combination: Combination) -> float:
        """Near ties go to stronger encoders and to fewer passes, since a small sample is noisy."""
        probe, passes = self._probe(combination), len(_passes(combination))
        noise = _NOISE / math.sqrt(len(probe.subscores) or 1)
        stronger_encoder_bonus = 2 * noise * max(each.encoder_rank for each in combination)
        pass_penalty = noise * passes
        # A feature map that needs no pass of its own is free, and gains from more images.
        free_feature_bonus = noise / 2 * (len(combination) - passes)
        return probe.score + stronger_encoder_bonus - pass_penalty + free_feature_bonus

    def _subscores(self) -> Doubles:
        """`(candidates, subscores)`: one for each column of a tagger, and otherwise one."""
        probes = [self._probe((each,)) for each in self.candidates]
        return np.array([probe.subscores or (probe.score,) for probe in probes])

    def _probe(self, combination: Combination) -> LinearProbe:
        if combination not in self.probes:
            train = torch.cat([each.train for each in combination], dim=1)
            val = torch.cat([each.val for each in combination], dim=1)
            probe = self.objective.fit_probe(train, val, quick=True)
            if probe.subscores and len(combination) > 1:
                # The full fit can leave a column to whichever member is best at it.
                alone = [self._probe((each,)).subscores for each in combination]
                subscores = np.max([probe.subscores, *alone], axis=0)
                probe = replace(probe, score=float(subscores.mean()), subscores=tuple(subscores))
            self.probes[combination] = probe
            names = " + ".join(map(describe, _sources(combination)))
            log.info(f"choose: {probe.score:.3f} on val for {names}")
        return self.probes[combination]


def _passes(combination: Combination) -> list[float]:
    """The FLOPs of each forward pass. Candidates of one backbone share theirs."""
    passes: dict[tuple[int, bool], float] = {}
    for each in combination:
        backbone = each.encoder_rank, each.sources[0].grey
        passes[backbone] = max(each.flops, passes.get(backbone, 0.0))
    return list(passes.values())


def _sources(combination: Combination) -> list[FeatureSource]:
    return [source for each in combination for source in each.sources]
