"""Grouping and naming the photos that show no known product, for `assign` and `propose` alike."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count

import numpy as np
import xxhash

from pipeline_alex.files import digest
from pipeline_alex.matching.assignment import NEW
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.matching.photos import Appearance
from pipeline_alex.matching.reranking import RERANKED
from pipeline_alex.metrics.arrays import Floats, Integers
from pipeline_alex.metrics.neighbours import nearest


def groups_among(calibration: MatchCalibration, embeddings: Floats, catalogue: Floats) -> Integers:
    """Look-alikes in the catalogue take part, since a few photos cannot show their hubness."""
    near = np.unique(nearest(embeddings, catalogue, RERANKED).rows)
    return calibration.groups(np.concatenate([embeddings, catalogue[near]]))[: len(embeddings)]


def placeholders(
    groups: Sequence[int], photos: Appearance, decisions: Sequence[str], taken: Collection[str]
) -> dict[int, str]:
    """A name for each group, from the pixels of its `new` photos, or else of all of them.

    Not from their paths, since next week's photos may have this week's names.
    """
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    names, used = {}, set(taken)
    for group, rows in members.items():
        rows = [row for row in rows if decisions[row] == NEW] or rows
        keys = sorted(xxhash.xxh3_64_intdigest(photos[row].tobytes()) for row in rows)
        tries = (f"new-{digest([keys, again])[:8]}" for again in count())
        names[group] = next(name for name in tries if name not in used)
        used.add(names[group])
    return names
