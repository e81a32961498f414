"""Describing filed photos in the framing of the shop's own.

Left as it is, a filed photo with a margin is nearest to every other photo with a margin. Those
would then seem well matched, and would not be reframed.
"""

from collections.abc import Set
from functools import partial
from pathlib import Path

import numpy as np

from pipeline_alex.console import Progress
from pipeline_alex.dataset.entry import Entry
from pipeline_alex.images.sources import ImageLike
from pipeline_alex.matching.photos import Photos
from pipeline_alex.matching.reframing import reframed
from pipeline_alex.metrics.neighbours import nearest
from pipeline_alex.models.feature_store import FeatureStore, text_key
from pipeline_alex.packing.originals import entry_pixels
from pipeline_alex.serving.cached import cached_descriptions, store_key
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.queries import queries_of

_AT_ONCE = 64
# The only photo of a new product gains nothing, and left tilted it would attract tilted photos.
_MIN_COSINE_GAIN = -0.04


def with_filed_reframed(
    model: Model, root: Path, entries: list[Entry], photos: Photos, filed: Set[str]
) -> Photos:
    """`photos` describe the entries, and `filed` has the contents of those that were filed."""
    matching = model.matching
    if not (filed and matching and matching.assigner and matching.assigner.scope):
        return photos
    is_filed = np.array([not filed.isdisjoint((e.content, e.photo)) for e in entries])
    rows, own = np.flatnonzero(is_filed), np.flatnonzero(~is_filed)
    if not (len(rows) and len(own)):
        return photos
    records, gallery = photos.records(), photos[own]
    # A framing is kept while the same photo is nearest, since the rest of the shop hardly moves it.
    near = own[nearest(photos.embeddings[rows], gallery.embeddings, 1).rows[:, 0]]
    pairs = zip(rows, near, strict=True)
    names = np.array([text_key(entries[a].content + entries[b].content) for a, b in pairs], "u8")
    store, key = FeatureStore(), store_key(model, "filed")
    is_done, stored = store.read(key or "", names.tolist())
    if stored is not None:
        records[rows[is_done]] = stored[is_done]
    images: list[ImageLike] = [root / entry.file for entry in entries]
    for row in rows[~is_done].tolist():
        if entries[row].row is not None:  # in a batch
            images[row] = entry_pixels(root, entries[row], model.framing)
    queries = queries_of(model, records, images, None, partial(cached_descriptions, model))
    rows, names = rows[~is_done], names[~is_done]
    with Progress("filed photos", len(rows)) as progress:
        for start in range(0, len(rows), _AT_ONCE):
            block = rows[start : start + _AT_ONCE]
            records[block] = reframed(queries, block, gallery, _MIN_COSINE_GAIN).records()
            if key:
                store.add(key, names[start : start + _AT_ONCE].tolist(), records[block])
            progress.advance(len(block))
    return Photos.from_records(records)
