"""Choosing what to fit on while there are too few labels to race the encoders."""

from collections.abc import Callable, Sequence
from heapq import nsmallest

import numpy as np
from PIL import Image

from pipeline_alex.config.schema import View
from pipeline_alex.dataset.splits import name_hash
from pipeline_alex.models.spec import Size
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.training.fit.ladder import Rung
from pipeline_alex.training.fit.text import has_text_side
from pipeline_alex.workspace import Project

_SAMPLE, _THUMBNAIL = 256, (64, 64)
_FRAMED_ALIKE = 0.35  # Studio catalogues measure over 0.4, and photos from any side under 0.3.


def first_views(
    project: Project,
    data: Packed,
    names: Sequence[str],
    crop: Size,
    operations: float,
    rungs_of: Callable[[str], list[Rung]],
) -> list[View]:
    """The pooled output of the last candidate that the budget allows.

    Matching photos that are framed alike takes the first one's grids as well, and pays for them
    first. Until labels say how to weigh them, further grids only blur those.
    """
    left = operations / data.images
    if project.config.index.classes:
        names = [name for name in names if has_text_side(project, name)][-1:] or names

    def views_of(name: str, rung: Rung, layers: Sequence[int | None]) -> list[View]:
        size = rung.size(crop, left) or rung.least_size(crop)
        return [View(model=name, layer=layer, grey=rung.grey, size=size) for layer in layers]

    grids: list[View] = []
    if project.task.proposer().likes_grids and framing_likeness(data) > _FRAMED_ALIKE:
        first = rungs_of(names[0])[0]
        grids = views_of(names[0], first, first.grids or [None])
        left -= first.cost(grids[0].size or crop)
    affordable = (name for name in names[:0:-1] if rungs_of(name)[-1].size(crop, left))
    last = next(affordable, names[0])
    pooled = views_of(last, rungs_of(last)[-1], [None])
    # A second pass of the same encoder sees the colour, and little else that is new.
    return grids if grids and last == names[0] else grids + pooled


def framing_likeness(data: Packed) -> float:
    """The mean correlation between two photos' grey thumbnails."""

    def draw(image: tuple[Split, int]) -> int:
        # By path, so that an answer, which moves a photo to another split, changes nothing.
        return name_hash(image[0].paths[image[1]])

    splits = (data.unlabelled, *data.splits)
    sample = nsmallest(_SAMPLE, ((s, row) for s in splits for row in range(len(s))), key=draw)
    photos = (Image.fromarray(split.image(row)).convert("L") for split, row in sample)
    grey = np.array([np.asarray(p.resize(_THUMBNAIL)).ravel() for p in photos], np.float64)
    grey -= grey.mean(axis=1, keepdims=True)
    grey /= np.linalg.norm(grey, axis=1, keepdims=True).clip(min=1)
    return float((grey @ grey.T)[np.triu_indices(len(grey), 1)].mean())
