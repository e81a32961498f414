"""Constrained clustering of unlabelled photos into known items and new groups.

A person's "not the same" is a cannot-link constraint, which no group crosses.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from pipeline_alex.matching.assignment import MIN_CALIBRATED_ITEMS, NEW, PRECISION, UNSURE
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.matching.copies import shared_among_copies
from pipeline_alex.matching.grouping import Csls, GroupingRule, pair_probabilities
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.linkage import average_linkage, symmetric_graph
from pipeline_alex.matching.new_products import groups_among
from pipeline_alex.matching.photos import Photos
from pipeline_alex.matching.reframing import Queries, rank_reframed
from pipeline_alex.matching.reranking import RERANKED
from pipeline_alex.metrics.arrays import Doubles, Floats, Integers
from pipeline_alex.metrics.knn_graph import knn_graph
from pipeline_alex.metrics.neighbours import Neighbours
from pipeline_alex.packing.packed import NO_LABEL

# With no labels, a pair's logit comes from how far its cosine lies over the two photos' hubness
# (CSLS), and under their nearest neighbours. The unit is the usual gap between those two. The
# weights were fitted once, on shop photos.
_HUBNESS_NEIGHBOURS = 15
_OVER_HUBNESS_WEIGHT = 2.3
_UNDER_NEAREST_WEIGHT = -0.9
_BIAS = -1.2
_LINK_THRESHOLD = 0.17  # on the mean probability of the pairs that joining two groups makes
_CSLS_THRESHOLDS = {"precision": 0.4, "balanced": 0.1, "recall": -0.1}  # for `group`, in that unit
_CANNOT_LINK = -1e9
Pairs = list[tuple[int, int]]


@dataclass(frozen=True)
class Clustering:
    """A value for each photo. Known items keep their numbers, and new groups come after them."""

    groups: Integers
    confidences: Doubles  # that it belongs with the others of its group, or that it is alone
    nearest: Integers  # photo
    partners: Integers  # the likeliest other group that has not been refused, or NO_LABEL
    partner_probabilities: Doubles
    decisions: list[str]  # as `assign` makes them, for the unlabelled photos alone


def unsupervised_calibration(embeddings: Floats) -> MatchCalibration:
    """What stands in for a calibration on val. It holds no probabilities."""
    graph = knn_graph(embeddings, RERANKED)
    _, gap = _hubness_and_gap(graph)
    return MatchCalibration(
        same_item_cosine=float(np.quantile(graph.cosines[:, 0], 0.25)),
        grouping=GroupingRule(
            correction=Csls.of(graph, _hubness_neighbours(graph), weight=1),
            thresholds={name: gaps * gap for name, gaps in _CSLS_THRESHOLDS.items()},
        ),
    )


def cluster_photos(
    photos: Photos,
    queries: Queries,
    labels: Integers,
    items: int,
    calibration: MatchCalibration,
    photos_apart: Pairs,
    refused_items: Pairs,
) -> Clustering:
    """`queries` are the unlabelled photos. `refused_items` pair a photo with an item it is not."""
    embeddings, count = photos.embeddings, len(photos)
    graph = knn_graph(embeddings, RERANKED)
    reranker, threshold = calibration.reranker, _LINK_THRESHOLD
    if reranker and not calibration.grouping.correction:
        threshold = calibration.grouping.thresholds["balanced"]
    links = pair_probabilities(embeddings, graph, reranker) if reranker else _prior_links(graph)
    apart = _cannot_link(photos_apart, (count, count))
    links = links + apart + apart.T
    refusals = _cannot_link(refused_items, (count, items + count))

    # Each unlabelled photo starts as a group of its own.
    unlabelled = np.flatnonzero(labels == NO_LABEL)
    groups = labels.copy()
    groups[unlabelled] = items + unlabelled

    def mean_links() -> sparse.csr_array:
        """From each photo to each group's other photos."""
        sums = (links @ _membership(groups, items + count)).tocoo()
        sizes = np.bincount(groups, minlength=items + count)[sums.col]
        sums.data /= (sizes - (groups[sums.row] == sums.col)).clip(min=1)
        return sums.tocsr() + refusals

    # 1. A photo that shows a known item goes there, before it can draw in a look-alike.
    assigned_confidences = np.zeros(count)
    assigner = calibration.assigner
    if assigner and assigner.calibrated_items < MIN_CALIBRATED_ITEMS:
        assigner = None
    decisions = [UNSURE] * len(unlabelled)
    if assigner:
        known = np.flatnonzero(labels != NO_LABEL)
        known = known[np.argsort(labels[known], kind="stable")]
        catalogue = ItemIndex(photos[known], labels[known])
        reframed, ranking = rank_reframed(assigner, catalogue, queries)
        ranking = shared_among_copies(ranking, catalogue.photos.embeddings)
        decisions = assigner.decisions(ranking, PRECISION, catalogue)
        best, probabilities = labels[known[ranking.photos[:, 0]]], ranking.probabilities[:, 0]
        of_none = 1 - ranking.probabilities.sum(axis=1)
        joins = (probabilities > of_none) & ranking.is_in_distribution
        is_refused = joins & (mean_links()[unlabelled, best] < 0)
        decisions, joins = np.where(is_refused, UNSURE, decisions).tolist(), joins & ~is_refused
        assigned_confidences[unlabelled[joins]] = probabilities[joins]
    else:
        best, probabilities = _row_maxima(mean_links()[unlabelled])
        joins = (best < items) & (probabilities >= threshold)
    groups[unlabelled[joins]] = best[joins]

    # 2. The rest are grouped among themselves.
    rest = unlabelled[~joins]
    for _, kept, absorbed in reversed(average_linkage(links[rest][:, rest], threshold)):
        groups[rest[absorbed]] = groups[rest[kept]]
    # The `new` ones are grouped as by `assign`, until a person has parted some. Each unsure one
    # goes with the first new one that it was linked to.
    is_new = np.array(decisions) == NEW
    if is_new.any() and not apart[rest][:, rest].nnz:
        new, gallery = unlabelled[is_new], catalogue.photos.embeddings
        found = groups_among(calibration, reframed.embeddings[is_new], gallery)
        _, firsts, places = np.unique(found, return_index=True, return_inverse=True)
        regrouped = items + new[firsts[places]]
        follows = dict(zip(groups[new][::-1].tolist(), regrouped[::-1].tolist(), strict=True))
        groups[rest] = [follows.get(group, group) for group in groups[rest].tolist()]
        groups[new] = regrouped

    # 3. Without an assigner, a whole group may yet link to an item where none of its photos did.
    if items and not assigner:
        membership = _membership(groups, items + count)
        best, sums = _row_maxima((membership.T @ mean_links())[:, :items])
        joins = sums >= threshold * membership.sum(axis=0).clip(min=1)
        groups[rest] = np.where(joins[groups[rest]], best[groups[rest]], groups[rest])

    means = mean_links()
    own_groups = _cannot_link(list(enumerate(groups.tolist())), means.shape)
    partners, partner_probabilities = _row_maxima(means + own_groups)
    is_alone = np.bincount(groups)[groups] == 1
    to_own_group = means[np.arange(count), groups].clip(0, 1)
    confidences = np.where(is_alone, 1 - partner_probabilities, to_own_group)
    confidences = np.where(assigned_confidences > 0, assigned_confidences, confidences)
    return Clustering(
        groups, confidences, graph.rows[:, 0], partners, partner_probabilities, decisions
    )


def _hubness_neighbours(graph: Neighbours) -> int:
    return min(_HUBNESS_NEIGHBOURS, max(2, len(graph.rows) // 3))


def _hubness_and_gap(graph: Neighbours) -> tuple[Floats, float]:
    """Each photo's hubness, and the usual gap from that up to its nearest neighbour."""
    hubness = graph.cosines[:, : _hubness_neighbours(graph)].clip(min=-1).mean(axis=1)
    return hubness, max(1e-3, float(np.median(graph.cosines[:, 0] - hubness)))


def _prior_links(graph: Neighbours) -> sparse.csr_array:
    """The probabilities of pairs, where no re-ranker has been fitted."""
    hubness, gap = _hubness_and_gap(graph)
    nearest = graph.cosines[:, 0]
    over_hubness = graph.cosines - (hubness[:, None] + hubness[graph.rows]) / 2
    under_nearest = (nearest[:, None] + nearest[graph.rows]) / 2 - graph.cosines
    evidence = _OVER_HUBNESS_WEIGHT * over_hubness + _UNDER_NEAREST_WEIGHT * under_nearest
    return symmetric_graph(graph, expit(evidence.astype(np.float64) / gap + _BIAS))


def _cannot_link(pairs: Pairs, shape: tuple[int, int]) -> sparse.csr_array:
    cells = tuple(np.array(pairs, np.int64).reshape(-1, 2).T)
    return sparse.csr_array((np.full(len(pairs), _CANNOT_LINK), cells), shape=shape)


def _membership(groups: Integers, count: int) -> sparse.csr_array:
    cells = np.arange(len(groups)), groups
    return sparse.csr_array((np.ones(len(groups)), cells), shape=(len(groups), count))


def _row_maxima(table: sparse.csr_array) -> tuple[Integers, Doubles]:
    """The column and the value of each row's largest positive cell; else NO_LABEL and 0."""
    if not all(table.shape):
        return np.full(table.shape[0], NO_LABEL), np.zeros(table.shape[0])
    values = table.max(axis=1).toarray().ravel().clip(min=0)
    return np.where(values > 0, np.ravel(table.argmax(axis=1)), NO_LABEL), values
