"""Open-set assignment: the probability that a photo shows each item of a catalogue, or none.

Ten items each get a logit, from `ItemIndex.features`, and "none" gets 0. A softmax gives the
probabilities. The weights are fitted on episodes (`episodes.py`). The decision is then:

- `unsure`, if the query is unlike those of the episodes, or there were too few to go by;
- `known`, if the likeliest item passes the threshold that gives the precision asked for;
- `new`, if "none" passes its own threshold;
- and otherwise `unsure`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_alex.matching.episodes import MIN_ITEMS, Episode, HeldOut, episodes
from pipeline_alex.matching.item_index import SCORED_ITEMS, ItemIndex, Shortlist
from pipeline_alex.matching.photos import Photos
from pipeline_alex.matching.reranking import Reranker
from pipeline_alex.metrics.arrays import Doubles, Floats, Integers, Mask
from pipeline_alex.metrics.logit import Features, LogitModel, fit_logit_model, option_probabilities
from pipeline_alex.records import Record

KNOWN, NEW, UNSURE = DECISIONS = ("known", "new", "unsure")
PRECISION = 0.95
MIN_CALIBRATED_ITEMS = 30
_MIN_NEW_THRESHOLD = 0.7  # on the probability of none of the items
_MAX_FALSE_NEW_RATE = 0.04  # among the photos of catalogued products
_UNLIKE_SHARE = 0.02  # of the episodes' own queries, that count as unlike the rest
_CATALOGUE_SHARES = (1, 1 / 3, 1, 1 / 9)  # several sizes teach how the odds change with size
_FITTED_QUERIES = 4000
_RIDGE = 0.5
_FEW_ITEMS = 50
_COPY_MARGIN = 10.0  # in logits
_NEGLIGIBLE = 1e-4  # a smaller probability is 0, so that such items go by their cosine
# Only older models use these. Tightness would tell held-out items from those that were trained on.
_NOT_FITTED = {"tightness", "smallness"}
# With few items, more features than these would be fitted to noise, and rank worse than the cosine.
_FEW_FEATURES = {"cosine", "centre_cosine", "cosine_and_colour", "density"}


@dataclass(frozen=True)
class Ranking:
    """The first three are `(queries, items)`, the likeliest item first."""

    photos: Integers  # the catalogue's row of each item's nearest photo
    cosines: Floats
    probabilities: Doubles
    is_in_distribution: Mask  # for each query, whether it is like those of the episodes


class Scope(Record):
    """What the episodes were like, and thresholds from them.

    Models that were calibrated without colour have none.
    """

    items: int  # that gave queries
    catalogue_items: int
    new_threshold: float
    usual_cosine: float  # the median, between a catalogued product's photo and its nearest
    # The least usual density, as a line over the logarithm of the catalogue's items.
    density_slope: float
    density_intercept: float


class Assigner(Record):
    reranker: Reranker
    choice: LogitModel  # of the query showing an item
    items: int  # of val, that the re-ranker was fitted on
    # In the largest episodes, photos with at least each confidence had that mean confidence.
    confidences: list[float]
    precisions: list[float]
    scope: Scope | None = None

    @property
    def calibrated_items(self) -> int:
        return self.scope.items if self.scope else self.items

    def rank(self, catalogue: ItemIndex, queries: Photos) -> Ranking:
        parts = []
        for block in catalogue.blocks(queries):
            found = catalogue.shortlist(block, with_colour=self.scope is not None)
            fitted_size = self.scope.catalogue_items if self.scope else self.items
            features = _features(catalogue, block, found, self.reranker, fitted_size)
            logits = self.choice.logits(features)
            certain = logits.max(axis=1, keepdims=True, initial=0) + _COPY_MARGIN
            probabilities = option_probabilities(np.where(found.is_copy, certain, logits))
            probabilities[probabilities < _NEGLIGIBLE] = 0
            order = np.arange(len(block))[:, None], np.lexsort((-found.cosines, -probabilities))
            is_in_distribution = found.is_copy.any(axis=1) | self._is_like_episodes(
                found, catalogue
            )
            parts.append(
                (
                    found.photos[order],
                    found.cosines[order],
                    probabilities[order],
                    is_in_distribution,
                )
            )
        return Ranking(*map(np.concatenate, zip(*parts, strict=True)))

    def threshold(self, precision: float, catalogue: ItemIndex) -> float:
        """The least confidence of a photo that is `known`.

        The episodes give it. The fewer they are, and the more the catalogue has outgrown theirs,
        the nearer it comes to the one that would suit confidences that are spread evenly.
        """
        from_episodes = np.interp(precision, self.precisions, self.confidences, right=precision)
        if_spread_evenly = 2 * precision - 1
        growth = max(0, len(catalogue) - (self.scope.catalogue_items if self.scope else 0))
        trust = self.calibrated_items / (self.calibrated_items + _FEW_ITEMS + growth / 2)
        return float(
            np.clip(trust * from_episodes + (1 - trust) * if_spread_evenly, 0.5, precision)
        )

    def decisions(self, ranking: Ranking, precision: float, catalogue: ItemIndex) -> list[str]:
        new_threshold = self.scope.new_threshold if self.scope else _MIN_NEW_THRESHOLD
        is_known = ranking.probabilities[:, 0] >= self.threshold(precision, catalogue)
        is_new = 1 - ranking.probabilities.sum(axis=1) > new_threshold
        conditions = [~ranking.is_in_distribution, is_known, is_new]
        return np.select(conditions, [UNSURE, KNOWN, NEW], UNSURE).tolist()

    def is_weak(self, ranking: Ranking, catalogue: ItemIndex) -> Mask:
        """The queries that are worth reframing. A model with no scope never reframes."""
        if not self.scope:
            return np.zeros(len(ranking.photos), bool)
        is_known = np.array(self.decisions(ranking, PRECISION, catalogue)) == KNOWN
        return ~is_known & (ranking.cosines.max(axis=1) < self.scope.usual_cosine)

    def _is_like_episodes(self, found: Shortlist, catalogue: ItemIndex) -> Mask:
        least = -math.inf
        if self.calibrated_items < MIN_CALIBRATED_ITEMS:
            least = math.inf
        elif self.scope and len(catalogue) >= SCORED_ITEMS:
            size = min(len(catalogue), self.scope.catalogue_items)
            least = self.scope.density_intercept + self.scope.density_slope * math.log(size)
        return found.density >= least


@dataclass(frozen=True)
class _Cases:
    """The queries of many episodes. Features and masks of items are padded to `SCORED_ITEMS`."""

    features: dict[str, Doubles]
    is_right: Mask
    is_offered: Mask
    is_new: Mask  # these have a value for each query
    is_changed: Mask
    is_full_size: Mask
    log_items: Doubles  # of the catalogue


def fit_assigner(
    sets: Sequence[HeldOut], reranker: Reranker, reranker_items: int
) -> Assigner | None:
    """None if the first set has too few items for an episode."""
    if len(sets[0].items()) < MIN_ITEMS:
        return None
    catalogue = sets[0].catalogue
    catalogue_items = len(np.unique(catalogue.labels[catalogue.is_gallery]))
    cases = _cases(episodes(sets, _FITTED_QUERIES, _CATALOGUE_SHARES), reranker, catalogue_items)
    items = len(set().union(*(each.items() for each in sets)))
    names = _FEW_FEATURES if items < MIN_CALIBRATED_ITEMS else cases.features.keys() - _NOT_FITTED
    features = {name: cases.features[name] for name in sorted(names)}
    repeats = len(cases.is_new) / sum(len(each.rows) for each in sets)  # which add no evidence
    model = fit_logit_model(features, cases.is_right, cases.is_offered, _RIDGE * max(1, repeats))
    probabilities = option_probabilities(
        np.where(cases.is_offered, model.logits(features), -np.inf)
    )

    confidences = np.sort(probabilities.max(axis=1)[cases.is_full_size])
    mean_above = np.cumsum(confidences[::-1])[::-1] / np.arange(len(confidences), 0, -1)
    points = np.linspace(0, len(confidences) - 1, 50).astype(int)
    return Assigner(
        reranker=reranker,
        choice=model,
        items=reranker_items,
        confidences=confidences[points].tolist(),
        precisions=mean_above[points].tolist(),
        scope=_scope(cases, probabilities, items, catalogue_items),
    )


def _cases(drawn: Iterable[Episode], reranker: Reranker, fitted_size: int) -> _Cases:
    features, right, offered, of_queries = [], [], [], []
    for episode in drawn:
        index, photos = episode.catalogue, []
        padding = (0, 0), (0, max(0, SCORED_ITEMS - len(index)))
        for block in index.blocks(episode.queries):
            found = index.shortlist(block, with_colour=True)
            own = _features(index, block, found, reranker, fitted_size)
            features.append({name: np.pad(values, padding) for name, values in own.items()})
            photos.append(found.photos)
        is_right = episode.catalogue_labels[np.concatenate(photos)] == episode.query_labels[:, None]
        right.append(np.pad(is_right, padding))
        offered.append(np.pad(np.ones_like(is_right), padding))
        facts = episode.is_new, episode.is_changed, episode.share == 1, math.log(len(index))
        of_queries.append(np.broadcast_arrays(*facts))
    return _Cases(
        {name: np.concatenate([part[name] for part in features]) for name in features[0]},
        np.concatenate(right),
        np.concatenate(offered),
        *map(np.concatenate, zip(*of_queries, strict=True)),
    )


def _scope(cases: _Cases, probabilities: Doubles, items: int, catalogue_items: int) -> Scope:
    is_catalogued, is_plain = cases.is_full_size & ~cases.is_new, ~cases.is_changed
    of_none = 1 - probabilities[is_catalogued].sum(axis=1)
    density, log_items = cases.features["density"][:, 0], cases.log_items
    has_sizes = np.ptp(log_items[is_plain]) > math.log(2)
    slope = np.polyfit(log_items[is_plain], density[is_plain], 1)[0] if has_sizes else 0.0
    intercepts = (density - slope * log_items)[is_plain & cases.is_full_size]
    return Scope(
        items=items,
        catalogue_items=catalogue_items,
        new_threshold=max(_MIN_NEW_THRESHOLD, np.quantile(of_none, 1 - _MAX_FALSE_NEW_RATE)),
        usual_cosine=np.median(cases.features["cosine"][is_catalogued & is_plain].max(axis=1)),
        density_slope=slope,
        density_intercept=np.quantile(intercepts, _UNLIKE_SHARE),
    )


def _features(
    catalogue: ItemIndex, queries: Photos, found: Shortlist, reranker: Reranker, fitted_size: int
) -> Features:
    """The catalogue's own features, and its size."""
    size = len(catalogue) / fitted_size
    ones = np.ones(found.photos.shape)
    return {
        **catalogue.features(queries, found, reranker),
        # Both are the size against that of the episodes, under the names that models store.
        "log_size": ones * np.log(np.clip(size, 1 / 9, 1)),  # the sizes that were fitted
        "smallness": ones * min(1 / size, 3),
    }
