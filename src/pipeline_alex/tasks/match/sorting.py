"""Sorting unlabelled photos into known items and new groups, without crossing a "no"."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from pipeline_alex.packing.packed import NO_LABEL
from pipeline_alex.scoring.grouping import Correction, GroupingRule
from pipeline_alex.scoring.items import ItemPhotos
from pipeline_alex.scoring.linkage import average_linkage, pair_probabilities
from pipeline_alex.scoring.logistic import Numbers
from pipeline_alex.scoring.matching import Matching
from pipeline_alex.scoring.neighbours import neighbours_of
from pipeline_alex.scoring.photos import Floats
from pipeline_alex.scoring.reranking import Pool
from pipeline_alex.tasks.parts import Indices

# With no labels, a cosine is set against the two photos' crowding and against their nearest, in
# units of the usual gap between those. The weights were fitted once, on shop photos.
_CROWD, _OVER_CROWD, _UNDER_NEAREST, _BIAS = 15, 2.3, -0.9, -1.2
_LEAST_LINK = 0.17  # the mean probability of the pairs that joining two groups makes
_THRESHOLDS = {"precision": 0.4, "balanced": 0.1, "recall": -0.1}  # for `group`, in gaps
_NEVER = -1e9
Pairs = list[tuple[int, int]]


@dataclass(frozen=True)
class Sorting:
    """A value for each photo. Groups have numbers from `items` on."""

    groups: Indices
    confidences: Numbers  # that it belongs with the others of its group, or that it is alone
    nearest: Indices  # photo
    partners: Indices  # the likeliest other group that has not been refused, or NO_LABEL
    partner_chances: Numbers


def first_matching(unit: Floats) -> Matching:
    """What stands in for a calibration on val. It holds no probabilities."""
    cosines = neighbours_of(unit).cosines
    crowding, gap, count = _crowding(cosines)
    correction = Correction(neighbours=count, weight=1, floor=float(np.quantile(crowding, 0.05)))
    thresholds = {name: gaps * gap for name, gaps in _THRESHOLDS.items()}
    return Matching(
        same_item_cosine=float(np.quantile(cosines[:, 0], 0.25)),
        grouping=GroupingRule(correction=correction, thresholds=thresholds),
    )


def sort_photos(
    unit: Floats, labels: Indices, items: int, matching: Matching, apart: Pairs, refused: Pairs
) -> Sorting:
    """`apart` are pairs of photos, and `refused` pairs of a photo and an item."""
    pool, count = neighbours_of(unit), len(unit)
    reranker, lowest = matching.reranker, _LEAST_LINK
    if reranker and not matching.grouping.correction:
        lowest = matching.grouping.thresholds["balanced"]
    links = pair_probabilities(pool, unit, reranker) if reranker else _first_links(pool)
    links = links + _never(apart + [(b, a) for a, b in apart], (count, count))
    loose = np.flatnonzero(labels == NO_LABEL)
    groups, assigned = labels.copy(), np.zeros(count)
    groups[loose] = items + loose
    refusals = _never(refused, (count, items + count))

    def means() -> sparse.csr_array:
        """Of each photo's links to each group's other photos."""
        sums = (links @ _members(groups, items + count)).tocoo()
        others = np.bincount(groups, minlength=items + count)[sums.col]
        sums.data /= (others - (groups[sums.row] == sums.col)).clip(min=1)
        return sums.tocsr() + refusals

    if matching.assigner:
        known = np.flatnonzero(labels != NO_LABEL)
        known = known[np.argsort(labels[known], kind="stable")]
        ranked = matching.assigner.rank(ItemPhotos(unit[known], labels[known]), unit[loose])
        best, chances = labels[known[ranked.photos[:, 0]]], ranked.probabilities
        joins = (chances[:, 0] > 1 - chances.sum(axis=1)) & (means()[loose, best] >= 0)
        groups[loose[joins]], assigned[loose[joins]] = best[joins], chances[joins, 0]
    else:  # a photo whose best link is to an item goes there before it can draw in a look-alike
        best, chances = _best(means()[loose])
        joins = (best < items) & (chances >= lowest)
        groups[loose[joins]] = best[joins]
    loose = loose[~joins]
    for _, kept, absorbed in reversed(average_linkage(links[loose][:, loose], lowest)):
        groups[loose[absorbed]] = groups[loose[kept]]
    if items and not matching.assigner:
        members = _members(groups, items + count)
        best, sums = _best((members.T @ means())[:, :items])
        joins = sums >= lowest * members.sum(axis=0).clip(min=1)
        groups[loose] = np.where(joins[groups[loose]], best[groups[loose]], groups[loose])

    found, every = means(), np.arange(count)
    own = found[every, groups].clip(0, 1)
    partners, chances = _best(found + _never(list(enumerate(groups.tolist())), found.shape))
    own = np.where(np.bincount(groups)[groups] == 1, 1 - chances, own)
    return Sorting(groups, np.where(assigned, assigned, own), pool.rows[:, 0], partners, chances)


def _crowding(cosines: Floats) -> tuple[Floats, float, int]:
    """Each photo's, the usual gap from it up to the nearest, and how many photos it is over."""
    count = min(_CROWD, max(2, len(cosines) // 3))
    crowding = cosines[:, :count].clip(min=-1).mean(axis=1)
    return crowding, max(1e-3, float(np.median(cosines[:, 0] - crowding))), count


def _first_links(pool: Pool) -> sparse.csr_array:
    (crowding, gap, _), nearest = _crowding(pool.cosines), pool.cosines[:, 0]
    rows, places = np.nonzero(np.isfinite(pool.cosines))
    cosines, others = pool.cosines[rows, places].astype(float), pool.rows[rows, places]
    over = cosines - (crowding[rows] + crowding[others]) / 2
    under = (nearest[rows] + nearest[others]) / 2 - cosines
    chances = expit((_OVER_CROWD * over + _UNDER_NEAREST * under) / gap + _BIAS)
    directed = sparse.csr_array((chances, (rows, others)), shape=(len(nearest),) * 2)
    return (directed + directed.T) / 2


def _never(pairs: Pairs, shape: tuple[int, int]) -> sparse.csr_array:
    places = tuple(np.array(pairs, np.int64).reshape(-1, 2).T)
    return sparse.csr_array((np.full(len(pairs), _NEVER), places), shape=shape)


def _members(groups: Indices, count: int) -> sparse.csr_array:
    places = np.arange(len(groups)), groups
    return sparse.csr_array((np.ones(len(groups)), places), shape=(len(groups), count))


def _best(table: sparse.csr_array) -> tuple[Indices, Numbers]:
    """Each row's largest value over 0, with its column."""
    cells, columns, values = (
        table.tocoo(),
        np.full(table.shape[0], NO_LABEL),
        np.zeros(table.shape[0]),
    )
    rising = np.lexsort((cells.data, cells.row))
    last = rising[(np.diff(cells.row[rising], append=-1) != 0) & (cells.data[rising] > 0)]
    columns[cells.row[last]], values[cells.row[last]] = cells.col[last], cells.data[last]
    return columns, values
