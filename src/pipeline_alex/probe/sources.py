"""Feature sources: an encoder's pooled output, or the feature map of one layer."""

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.models.network import Network


def sources_of(network: Network) -> list[FeatureSource]:
    return [
        FeatureSource(
            model=tower.spec.encoder.name, layer=layer, grey=tower.spec.grey, size=tower.spec.size
        )
        for tower in network.each_tower
        for layer in tower.layers
    ]


def describe(source: FeatureSource) -> str:
    layer = "pooled" if source.layer is None else f"layer {source.layer} feature map"
    grey = " in grey" if source.grey else ""
    size = " at {}×{}".format(*source.size) if source.size else ""
    return f"{source.model} {layer}{grey}{size}"
