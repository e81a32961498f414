"""Giving weakly matched queries a second try, framed as the catalogue's photos are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline_alex.images.decode import Framing, Pixels
from pipeline_alex.matching.assignment import Assigner, Ranking
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.photos import Photos
from pipeline_alex.matching.registration import better_framings, has_unusual_surround
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.metrics.neighbours import nearest

Describe = Callable[[list[Pixels]], Photos]
_REFERENCES = 128  # nearest photos. A misframed query is still near its own kind of product.
_MIN_COSINE_GAIN = 0.04  # or the best of several tries would flatter a new product
_QUERIES_AT_ONCE = 32


@dataclass(frozen=True)
class Queries:
    photos: Photos
    whole: Callable[[int], Pixels]  # one of them again, in its own proportions and larger
    describe: Describe
    framing: Framing


def rank_reframed(
    assigner: Assigner, catalogue: ItemIndex, queries: Queries
) -> tuple[Photos, Ranking]:
    """The queries in their best framing, and their ranking. Only weak ones cost any more."""
    ranking = assigner.rank(catalogue, queries.photos)
    weak = np.flatnonzero(assigner.is_weak(ranking, catalogue))
    if not len(weak):
        return queries.photos, ranking
    again = reframed(queries, weak, catalogue.photos)
    rows = np.arange(len(queries.photos))
    rows[weak] = len(rows) + np.arange(len(weak))
    both = zip(vars(ranking).values(), vars(assigner.rank(catalogue, again)).values(), strict=True)
    ranking = Ranking(*(np.concatenate(pair)[rows] for pair in both))
    return Photos.joined([queries.photos, again])[rows], ranking


def reframed(
    queries: Queries, rows: Integers, gallery: Photos, min_gain: float = _MIN_COSINE_GAIN
) -> Photos:
    """Each of these queries, in the framing that lies nearest to any photo of the gallery."""
    parts = []
    for start in range(0, len(rows), _QUERIES_AT_ONCE):
        block = rows[start : start + _QUERIES_AT_ONCE]
        photos = queries.photos[block]
        first = nearest(photos.embeddings, gallery.embeddings, _REFERENCES)
        best, best_cosines = np.arange(len(block)), first.cosines[:, 0] + min_gain
        framings, owners = [], []
        for query, row in enumerate(block.tolist()):
            whole, references = queries.whole(row), gallery.appearance[first.rows[query]]
            if has_unusual_surround(whole, references):
                best_cosines[query] = -np.inf  # a new product loses it too, with no gain in cosine
            found = better_framings(whole, references, queries.framing)
            framings += found
            owners += [query] * len(found)
        if framings:
            tried = queries.describe(framings)
            cosines = nearest(tried.embeddings, gallery.embeddings, 1).cosines[:, 0]
            for number, (query, cosine) in enumerate(zip(owners, cosines, strict=True)):
                if cosine > best_cosines[query]:
                    best[query], best_cosines[query] = len(block) + number, cosine
            photos = Photos.joined([photos, tried])
        parts.append(photos[best])
    return Photos.joined(parts)
