"""What both ways of choosing share: the views worth trying, their names, and the record."""

from collections.abc import Iterable

from pipeline_alex.config.schema import View
from pipeline_alex.models.checkpoint import Choice, Trial
from pipeline_alex.models.network import Network
from pipeline_alex.tasks.parts import Solution


def choice_of(winner: list[View], tried: Iterable[tuple[list[View], Solution]]) -> Choice:
    trials = [
        Trial(
            views=list(map(describe, views)),
            score=found.score,
            headline=found.headline,
            chosen=set(views) == set(winner),
        )
        for views, found in sorted(tried, key=lambda trial: -trial[1].score)
    ]
    return Choice(tried=trials, views=winner, method="")


def views_of(network: Network) -> list[View]:
    return [
        View(model=tower.spec.encoder.name, layer=layer, grey=tower.spec.grey, size=tower.spec.size)
        for tower in network.each_tower
        for layer in tower.layers
    ]


def usual_grids(depth: int, *, pyramid: bool) -> tuple[int, ...]:
    if depth < 3:
        return ()
    return (depth - 3, depth - 2) if pyramid else (depth * 3 // 4 - 1, depth - 1)


def describe(view: View) -> str:
    layer = "pooled" if view.layer is None else f"layer {view.layer} grid"
    size = " at {}×{}".format(*view.size) if view.size else ""
    return f"{view.model} {layer}{' in grey' if view.grey else ''}{size}"
