"""Choosing within a budget: the candidates enter one by one, cheapest first, on a small sample.

The budget counts arithmetic and not seconds, so a slower machine makes the same choice.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, compress, groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pipeline_alex.config.schema import View
from pipeline_alex.console import log
from pipeline_alex.models.checkpoint import Choice
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.spec import Size
from pipeline_alex.packing.packed import Packed
from pipeline_alex.tasks.parts import Objective, Solution
from pipeline_alex.training.fit.basis import Basis
from pipeline_alex.training.fit.choose import enough_of_val
from pipeline_alex.training.fit.ladder import Rung
from pipeline_alex.training.fit.mixing import mixed, mixes_of
from pipeline_alex.training.fit.views import choice_of, describe, views_of

_TRAIN_IMAGES, _PER_CLASS, _MOST_TRAIN_IMAGES, _VAL_IMAGES = 400, 5, 3000, 400
_MOST_JOINED = 3
_FEWEST_TO_TRUST = 50  # images of val. On fewer, a perfect score may be luck.
_NOISE, _CLEAR = 0.005, 0.05  # differences in the score on the sample


@dataclass(frozen=True, eq=False)
class Entrant:
    """An encoder's pooled output, or its grids together."""

    views: list[View]
    rank: int  # of its encoder among the candidates
    cost: float  # for each image
    train: Tensor
    val: Tensor

    @property
    def is_pooled(self) -> bool:
        return self.views[0].layer is None


Team = tuple[Entrant, ...]


@dataclass
class Race:
    data: Packed
    objective: Objective
    cache: FeatureCache
    crop: Size
    left: float  # operations
    network: Callable[[list[View]], Network]
    entrants: list[Entrant] = field(default_factory=list)
    tried: dict[Team, Solution] = field(default_factory=dict)
    unaffordable: list[str] = field(default_factory=list)

    def run(self, names: Sequence[str], rungs_of: Callable[[str], list[Rung]]) -> Choice:
        for name in names:
            for rung in rungs_of(name):
                if reason := self._needless(rung):
                    log.info(f"choose: {name} is not tried, since {reason}")
                else:
                    self._enter(rung, names.index(name))
        winner = _views(self._leader())
        choice = choice_of(winner, ((_views(team), found) for team, found in self.tried.items()))
        return choice.replace(unaffordable=tuple(self.unaffordable))

    @property
    def _sample_sizes(self) -> dict[str, int | None]:
        wanted = max(_TRAIN_IMAGES, _PER_CLASS * len(self.objective.classes))
        return {
            "train": min(wanted, _MOST_TRAIN_IMAGES),
            "val": enough_of_val(self.data, _VAL_IMAGES),
        }

    def _needless(self, rung: Rung) -> str | None:
        if rung.grids or not rung.operations or not any(e.is_pooled for e in self.entrants):
            return None
        parts, is_pooled = self._parts(), np.array([[e.is_pooled] for e in self.entrants])
        grids, pooled = (parts * ~is_pooled).max(axis=0), (parts * is_pooled).max(axis=0)
        if (grids > pooled + _CLEAR).all():
            return "it has no grids, and grids clearly beat pooled features here"
        is_perfect = parts.max(axis=0).min() > 1 - _NOISE
        is_trusted = len(self.data["val"]) >= _FEWEST_TO_TRUST
        return "nothing is left to gain" if is_perfect and is_trusted else None

    def _enter(self, rung: Rung, rank: int) -> None:
        size = rung.size(self.crop, self.left / self._images)
        if size is None and any(entrant.rank < rank for entrant in self.entrants):
            log.info(f"choose: train.budget does not reach to {rung.name}")
            self.unaffordable.append(rung.name)
            return
        size = size or rung.least_size(self.crop)
        log.info(f"choose: trying {rung.name}{' in grey' * rung.grey} at {size[0]}×{size[1]}")
        views = [
            View(model=rung.name, layer=layer, grey=rung.grey, size=size)
            for layer in (rung.grids if rung.grey else (None, *rung.grids))
        ]
        network = self.cache.hardware.place(self.network(views))
        mixes = mixes_of(network, self.data["train"], self.cache, _TRAIN_IMAGES)
        train, val = (self._sample(network, split, mixes) for split in ("train", "val"))
        for pooled, group in groupby(views, key=lambda view: view.layer is None):
            own = list(group)
            joined = [torch.cat([side[view] for view in own], dim=1) for side in (train, val)]
            cost = rung.cost(size) * (1 if pooled else rung.grid_share)
            basis = Basis.of(joined[0]).filled()
            self.entrants.append(Entrant(own, rank, cost, *map(basis, joined)))
        self.left -= rung.cost(size) * self._sampled

    def _sample(self, network: Network, split: str, mixes: list[nn.Module]) -> dict[View, Tensor]:
        batches = self.cache.views(network, self.data[split], self._sample_sizes[split])
        views = (torch.cat(parts) for parts in zip(*mixed(batches, mixes), strict=True))
        return dict(zip(views_of(network), views, strict=True))

    @property
    def _images(self) -> float:
        """In coarse steps, so that a few photos more or less seldom change a size."""
        return float(2 ** (round(3 * math.log2(self.data.images)) / 3))

    @property
    def _sampled(self) -> float:
        return min(self._images, sum(size or 0 for size in self._sample_sizes.values()))

    def _score(self, team: Team) -> float:
        if team not in self.tried:
            train = torch.cat([entrant.train for entrant in team], dim=1)
            val = torch.cat([entrant.val for entrant in team], dim=1)
            found = self.objective.solve(train, val, final=False)
            if found.parts and len(team) > 1:  # each question may be left to one member
                alone = self._parts()[[self.entrants.index(entrant) for entrant in team]]
                parts = np.maximum(found.parts, alone.max(axis=0))
                found = replace(found, score=float(parts.mean()), parts=tuple(parts))
            self.tried[team] = found
            log.info(
                f"choose: {found.score:.3f} on val for {' + '.join(map(describe, _views(team)))}"
            )
        return self.tried[team].score

    def _parts(self) -> NDArray[np.float64]:
        """Each entrant's own score on each of the task's questions."""
        scores = {(entrant,): self._score((entrant,)) for entrant in self.entrants}
        return np.array([self.tried[team].parts or (score,) for team, score in scores.items()])

    def _leader(self) -> Team:
        """The best of the teams that can still encode all the images."""
        parts = self._parts()
        each = self.left / max(1, self._images - self._sampled)
        # One that is far behind adds nothing, even in company.
        close = list(compress(self.entrants, (parts > parts.max(axis=0) - 3 * _CLEAR).any(axis=1)))
        joined = (t for n in range(2, _MOST_JOINED + 1) for t in combinations(close, n))
        teams = [(e,) for e in self.entrants] + [
            team for team in joined if sum(_passes(team)) <= each
        ]
        return max(teams, key=self._merit)

    def _merit(self, team: Team) -> float:
        """A small sample is noisy. A later encoder wins a tie, and each pass more must earn it.

        A view that needs no pass of its own wins a tie too, since a grid gains from more images.
        """
        score, passes = self._score(team), len(_passes(team))
        noise = _NOISE / math.sqrt(len(self.tried[team].parts) or 1)
        return score + noise * (2 * max(e.rank for e in team) - passes + (len(team) - passes) / 2)


def _passes(team: Team) -> list[float]:
    """What each costs. Entrants of one encoder share one, unless only one of them is in grey."""
    passes: dict[tuple[int, bool], float] = {}
    for entrant in team:
        key = entrant.rank, entrant.views[0].grey
        passes[key] = max(entrant.cost, passes.get(key, 0.0))
    return list(passes.values())


def _views(team: Sequence[Entrant]) -> list[View]:
    return [view for entrant in team for view in entrant.views]
