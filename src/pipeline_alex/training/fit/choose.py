"""Choosing with no budget: every view of every candidate, on one large sample."""

import torch

from pipeline_alex.console import log
from pipeline_alex.models.checkpoint import Choice
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Packed
from pipeline_alex.tasks.parts import Objective, Solution
from pipeline_alex.training.fit.basis import bases_of, reduced
from pipeline_alex.training.fit.views import choice_of, describe, views_of

_CHOICE_IMAGES = 2000
_MOST_VIEWS, _SHORTLIST = 3, 4
_WORTHWHILE = 0.004  # a smaller gain on val is noise, and each view costs time at inference


def choose(network: Network, data: Packed, objective: Objective, cache: FeatureCache) -> Choice:
    """Take the best view, and add others while that pays."""
    candidates = views_of(network)
    bases = bases_of(cache.views(network, data["train"], _CHOICE_IMAGES))
    train = reduced(cache.views(network, data["train"], _CHOICE_IMAGES), bases)
    val = reduced(cache.views(network, data["val"], enough_of_val(data, _CHOICE_IMAGES)), bases)
    tried: dict[tuple[int, ...], Solution] = {}

    def score(numbers: tuple[int, ...]) -> float:
        if numbers not in tried:
            joined = (torch.cat([views[n] for n in numbers], dim=1) for views in (train, val))
            widths = [train[n].shape[1] for n in numbers]
            tried[numbers] = found = objective.solve(*joined, final=False, widths=widths)
            names = " + ".join(describe(candidates[n]) for n in numbers)
            log.info(f"choose: {found.score:.3f} on val for {names}")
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
    return choice_of(
        [candidates[number] for number in sorted(chosen)],
        (([candidates[n] for n in numbers], found) for numbers, found in tried.items()),
    )


def enough_of_val(data: Packed, wanted: int) -> int | None:
    return wanted if data["val"].scored[:wanted].any() else None
