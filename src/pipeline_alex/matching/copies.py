"""Items that a query finds through copies of one photo, which nothing can tell apart."""

from dataclasses import replace

import numpy as np

from pipeline_alex.matching.assignment import Ranking
from pipeline_alex.matching.item_index import SCORED_ITEMS
from pipeline_alex.metrics.arrays import Floats

# A copy's cosine distance, as a share of the largest among a query's items. In one shop's photos,
# most copies that were saved again lay under this, and no two products under 0.39.
_COPY_DISTANCE = 0.1
_ROUNDING = 1e-5


def shared_among_copies(ranked: Ranking, catalogue: Floats) -> Ranking:
    """Each such item gets their mean probability.

    No episode has such items, and the fitted model would give nearly all to any one of them.
    """
    probabilities = ranked.probabilities.copy()
    for photos, row in zip(
        ranked.photos[:, :SCORED_ITEMS], probabilities[:, :SCORED_ITEMS], strict=True
    ):
        distances = 1 - catalogue[photos] @ catalogue[photos].T
        copies = distances <= _COPY_DISTANCE * distances.max() + _ROUNDING
        first_copy = copies.argmax(axis=1)
        sums, counts = np.bincount(first_copy, row), np.bincount(first_copy)
        row[:] = sums[first_copy] / counts[first_copy]
    order = np.arange(len(probabilities))[:, None], np.argsort(-probabilities, kind="stable")
    return replace(
        ranked,
        photos=ranked.photos[order],
        cosines=ranked.cosines[order],
        probabilities=probabilities[order],
    )
