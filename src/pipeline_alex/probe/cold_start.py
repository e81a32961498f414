"""The feature sources to start with, while there are too few labels to compare any."""

from collections.abc import Sequence
from heapq import nsmallest

import numpy as np
from PIL import Image

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.dataset.splits import name_hash
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.probe.backbones import Backbone
from pipeline_alex.probe.networks import NetworkFactory
from pipeline_alex.probe.text import has_text_encoder

_SAMPLE_IMAGES = 256
_THUMBNAIL = 64, 64
_FRAMED_ALIKE = 0.35  # Studio catalogues measure over 0.4, and photos from any side under 0.3.


def cold_start_sources(factory: NetworkFactory, flops: float) -> list[FeatureSource]:
    """The pooled output of the strongest candidate that the budget allows.

    Matching photos that are framed alike takes the cheapest one's feature maps as well, and pays
    for them first. Until labels say how to weigh them, further maps only blur those.
    """
    project, crop, names = factory.project, factory.crop, list(factory.encoder_names)
    flops_per_image = flops / factory.data.images
    if project.config.index.classes:
        names = [name for name in names if has_text_encoder(project, name)][-1:] or names

    def sources_of(backbone: Backbone, layers: Sequence[int | None]) -> list[FeatureSource]:
        size = backbone.affordable_size(crop, flops_per_image) or backbone.least_size(crop)
        return [
            FeatureSource(model=backbone.name, layer=n, grey=backbone.grey, size=size)
            for n in layers
        ]

    maps: list[FeatureSource] = []
    if (
        project.task.starts_with_feature_maps
        and mean_thumbnail_correlation(factory.data) > _FRAMED_ALIKE
    ):
        cheapest = factory.backbones(names[0])[0]
        maps = sources_of(cheapest, cheapest.map_layers or [None])
        flops_per_image -= cheapest.flops(maps[0].size or crop)
    for name in reversed(names[1:]):
        backbone = factory.backbones(name)[-1]
        if backbone.affordable_size(crop, flops_per_image):
            return maps + sources_of(backbone, [None])
    # A second pass of the same encoder sees the colour, and little else that is new.
    return maps or sources_of(factory.backbones(names[0])[-1], [None])


def mean_thumbnail_correlation(data: Packed) -> float:
    """The mean correlation between two photos' grey thumbnails."""

    def draw(image: tuple[Split, int]) -> int:
        # By path, so that an answer, which moves a photo to another split, changes nothing.
        split, row = image
        return name_hash(split.paths[row])

    images = (
        (split, row) for split in (data.unlabelled, *data.splits) for row in range(len(split))
    )
    sample = nsmallest(_SAMPLE_IMAGES, images, key=draw)
    photos = (Image.fromarray(split.image(row)).convert("L") for split, row in sample)
    grey = np.array([np.asarray(p.resize(_THUMBNAIL)).ravel() for p in photos], np.float64)
    grey -= grey.mean(axis=1, keepdims=True)
    grey /= np.linalg.norm(grey, axis=1, keepdims=True).clip(min=1)
    return float((grey @ grey.T)[np.triu_indices(len(grey), 1)].mean())
