"""Which views of an encoder are worth trying, and their names."""

from pipeline_alex.config.schema import View
from pipeline_alex.models.network import Network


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
