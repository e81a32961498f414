"""Choose and fit: compare views of frozen encoders on val, then solve for the head."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pipeline_alex.config.schema import View
from pipeline_alex.console import log
from pipeline_alex.models.checkpoint import Trial
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Packed
from pipeline_alex.scoring.algebra import WIDEST, eigen, main_directions
from pipeline_alex.tasks.parts import Objective, Solution

# Images that candidates are compared on, and that a wide view's principal components come from.
_CHOICE_IMAGES, _BASIS_IMAGES = 2000, 4000
_COMPONENTS = 768
_MOST_VIEWS, _SHORTLIST = 3, 4
_WORTHWHILE = 0.004  # a smaller gain on val is noise, and each view costs time at inference


@dataclass(frozen=True)
class Basis:
    """Centres a view, and cuts a wide one down to its principal components."""

    mean: Tensor
    components: Tensor

    @classmethod
    def of(cls, view: Tensor) -> "Basis":
        mean = view.mean(dim=0)
        if view.shape[1] <= WIDEST:
            return cls(mean, torch.eye(view.shape[1]))
        centred = view - mean
        if view.shape[1] <= len(view):
            return cls(mean, main_directions(centred.T @ centred, _COMPONENTS))
        # With fewer images than numbers, the images' own products are the smaller matrix.
        variances, weights = eigen(centred @ centred.T)
        keep = min(_COMPONENTS, max(1, int((variances > 1e-5 * variances[-1]).sum())))
        return cls(
            mean, centred.T @ (weights[:, -keep:] / variances[-keep:].clamp(min=1e-12).sqrt())
        )

    def __call__(self, view: Tensor) -> Tensor:
        return (view - self.mean) @ self.components


def views_of(network: Network) -> list[View]:
    return [
        View(model=tower.spec.encoder.name, layer=layer, grey=tower.spec.grey, size=tower.spec.size)
        for tower in network.each_tower
        for layer in tower.layers
    ]


def describe(view: View) -> str:
    layer = "pooled" if view.layer is None else f"layer {view.layer} grid"
    return f"{view.model} {layer}{' in grey' if view.grey else ''}"


def choose(
    network: Network, data: Packed, objective: Objective, cache: FeatureCache
) -> tuple[list[View], list[Trial]]:
    """Take the best view, and add others while that pays. Also returns all that was tried."""
    candidates = views_of(network)
    bases = _bases(cache.views(network, data["train"], _CHOICE_IMAGES))
    train = _reduced(cache.views(network, data["train"], _CHOICE_IMAGES), bases)
    val = _reduced(cache.views(network, data["val"], _enough_of_val(data)), bases)
    tried: dict[tuple[int, ...], Solution] = {}

    def score(numbers: tuple[int, ...]) -> float:
        if numbers not in tried:
            joined = (torch.cat([views[n] for n in numbers], dim=1) for views in (train, val))
            tried[numbers] = found = objective.solve(*joined, final=False)
            names = " + ".join(describe(candidates[n]) for n in numbers)
            log.info(f"choose: {found.score:.3f} for {names}")
        return tried[numbers].score

    ranked = sorted(range(len(candidates)), key=lambda number: -score((number,)))
    # Candidates are listed with the safest first, which wins unless clearly beaten.
    best = score((ranked[0],))
    chosen: tuple[int, ...] = (min(n for n in ranked if score((n,)) > best - _WORTHWHILE),)
    while len(chosen) < _MOST_VIEWS and score(chosen) < 1 - _WORTHWHILE:
        others = [n for n in ranked if n not in chosen][: _SHORTLIST + 1 - len(chosen)]
        wider = max(((*chosen, number) for number in others), key=score, default=chosen)
        if score(wider) < score(chosen) + _WORTHWHILE:
            break
        chosen = wider
    table = [
        Trial(
            views=[describe(candidates[n]) for n in numbers],
            score=solution.score,
            headline=solution.headline,
            chosen=numbers == chosen,
        )
        for numbers, solution in sorted(tried.items(), key=lambda item: -item[1].score)
    ]
    return [candidates[number] for number in sorted(chosen)], table


def fit(
    network: Network, data: Packed, objective: Objective, cache: FeatureCache, most: int
) -> tuple[dict[str, Tensor], Solution]:
    """The weights of the projection and the head."""
    bases = _bases(cache.views(network, data["train"], min(most, _BASIS_IMAGES)))
    train = _reduced(cache.views(network, data["train"], most), bases)
    val = _reduced(cache.views(network, data["val"]), bases)
    if len(train[0]) < len(data["train"]):
        log.warning(
            f"the fit reads {len(train[0]):,} training images; train.fit_images allows more"
        )
    solution = objective.solve(torch.cat(train, dim=1), torch.cat(val, dim=1), final=True)
    parts = solution.projection.split([basis.components.shape[1] for basis in bases])
    projection = torch.cat([b.components @ part for b, part in zip(bases, parts, strict=True)])
    return {
        "projection.weight": projection.T.contiguous(),
        "projection.bias": -torch.cat([basis.mean for basis in bases]) @ projection,
        "head.weight": solution.weight.contiguous(),
        "head.bias": solution.bias,
    }, solution


def _enough_of_val(data: Packed) -> int | None:
    return _CHOICE_IMAGES if data["val"].scored[:_CHOICE_IMAGES].any() else None


def _bases(batches: Iterator[list[Tensor]]) -> list[Basis]:
    return [Basis.of(torch.cat(parts)) for parts in zip(*batches, strict=True)]


def _reduced(batches: Iterator[list[Tensor]], bases: list[Basis]) -> list[Tensor]:
    reduced = ([basis(view) for basis, view in zip(bases, views, strict=True)] for views in batches)
    return [torch.cat(parts) for parts in zip(*reduced, strict=True)]
