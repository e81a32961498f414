"""Open-set assignment: the probability that a photo shows each item of a catalogue, or none.

The ten nearest items each get a logit, from `ItemIndex.features`, and "none" gets 0. A softmax
gives the probabilities. The weights are fitted on episodes: held-out photos are filed against a
catalogue that lacks some of their items.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from pipeline_alex.matching.item_index import SCORED_ITEMS, ItemIndex
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.reranking import Reranker
from pipeline_alex.metrics.arrays import Doubles, Floats, Integers
from pipeline_alex.metrics.logit import LogitModel, fit_logit_model, option_probabilities
from pipeline_alex.records import Record

KNOWN, NEW, UNSURE = DECISIONS = ("known", "new", "unsure")
PRECISION = 0.95
MIN_ITEMS = 3  # that have a photo to find, so that an episode can leave one out
_NEW_SHARE = 1 / 3  # of photos, that are assumed to show new items
_NEW_THRESHOLD = 0.7  # on the probability of none of the items
_CATALOGUE_SHARES = (1, 1 / 2)  # two sizes of catalogue teach how the odds change with size
_FITTED_QUERIES = 5000
_MAX_EPISODES = 60
_RIDGE = 0.5
_FEW_ITEMS = 50
_SAME_PHOTO_COSINE = 0.99999
_SAME_PHOTO_MARGIN = 10.0  # in logits


@dataclass(frozen=True)
class Ranking:
    """All are `(queries, items)`, the likeliest item first."""

    photos: Integers
    cosines: Floats
    probabilities: Doubles


@dataclass(frozen=True)
class Episode:
    """New photos, and a catalogue that lacks the items of some."""

    queries: Floats
    query_labels: Integers
    catalogue: ItemIndex
    catalogue_labels: Integers  # of its photos
    share: float  # of the items that took part


class Assigner(Record):
    reranker: Reranker
    choice: LogitModel  # of the query showing an item
    items: int  # that it was fitted on
    # In the largest episodes, photos with at least each confidence had that mean confidence.
    confidences: list[float]
    precisions: list[float]

    def rank(self, catalogue: ItemIndex, queries: Floats, count: int = 1) -> Ranking:
        """At least the scored items. Any further ones have the probability 0."""
        parts = []
        for block in catalogue.blocks(queries):
            found = catalogue.shortlist(block, max(count, SCORED_ITEMS))
            logits = self.choice.logits(catalogue.features(block, found, self.reranker, self.items))
            # No episode has a photo that is in the catalogue already.
            is_same_photo = found.cosines[:, :SCORED_ITEMS] >= _SAME_PHOTO_COSINE
            certain = logits.max(axis=1, keepdims=True, initial=0) + _SAME_PHOTO_MARGIN
            logits = np.where(is_same_photo, certain, logits)
            probabilities = np.zeros(found.photos.shape)
            probabilities[:, :SCORED_ITEMS] = option_probabilities(logits)
            order = np.arange(len(block))[:, None], np.argsort(-probabilities, kind="stable")
            parts.append((found.photos[order], found.cosines[order], probabilities[order]))
        return Ranking(*map(np.concatenate, zip(*parts, strict=True)))

    def threshold(self, precision: float, catalogue: ItemIndex) -> float:
        """The least confidence of a photo that is `known`.

        A larger catalogue has fewer sure answers to make up for those just over the threshold. So
        the less that the episodes can speak for it, the nearer the threshold comes to the one that
        would suit confidences that are spread evenly.
        """
        measured = np.interp(precision, self.precisions, self.confidences, right=precision)
        if_spread_evenly = 2 * precision - 1
        trust = self.items / (self.items + _FEW_ITEMS + len(catalogue) / 2)
        return float(np.clip(trust * measured + (1 - trust) * if_spread_evenly, 0.5, precision))

    def decisions(
        self, probabilities: Doubles, precision: float, catalogue: ItemIndex
    ) -> list[str]:
        is_known = probabilities[:, 0] >= self.threshold(precision, catalogue)
        is_new = 1 - probabilities.sum(axis=1) > _NEW_THRESHOLD
        return np.select([is_known, is_new], [KNOWN, NEW], UNSURE).tolist()


def episodes(
    photos: LabelledEmbeddings, total_queries: int, shares: tuple[float, ...] = (1,)
) -> Iterator[Episode]:
    """One photo of each item is new, with its variant, and a third of those items are left out."""
    random, made = np.random.default_rng(0), 0
    photos = photos.take(np.argsort(photos.labels, kind="stable"))
    answerable, items = np.flatnonzero(photos.answerable()), photos.labels.max() + 1
    for share in islice(cycle(shares), _MAX_EPISODES):
        is_present = random.random(items) < share
        drawn = random.permutation(answerable[is_present[photos.labels[answerable]]])
        queries = drawn[np.unique(photos.labels[drawn], return_index=True)[1]]
        if len(queries) < MIN_ITEMS:
            continue
        new_items = random.permutation(photos.labels[queries])[: round(len(queries) * _NEW_SHARE)]
        is_present[new_items] = False
        is_kept = photos.is_gallery & is_present[photos.labels]
        is_kept &= ~np.isin(photos.variants, photos.variants[queries])
        catalogue = ItemIndex(photos.embeddings[is_kept], photos.labels[is_kept])
        labels = photos.labels
        yield Episode(
            photos.embeddings[queries], labels[queries], catalogue, labels[is_kept], share
        )
        made += len(queries)
        if made >= total_queries:
            return


def fit_assigner(photos: LabelledEmbeddings, reranker: Reranker) -> Assigner:
    items = len(np.unique(photos.labels[photos.answerable()]))
    features, right, offered, is_full_size = [], [], [], []
    for episode in episodes(photos, _FITTED_QUERIES, _CATALOGUE_SHARES):
        found = episode.catalogue.shortlist(episode.queries)
        padding = (0, 0), (0, SCORED_ITEMS - found.photos.shape[1])
        own = episode.catalogue.features(episode.queries, found, reranker, items)
        features.append({name: np.pad(values, padding) for name, values in own.items()})
        is_right = episode.catalogue_labels[found.photos] == episode.query_labels[:, None]
        right.append(np.pad(is_right, padding))
        offered.append(np.pad(np.ones_like(is_right), padding))
        is_full_size.append(np.full(len(is_right), episode.share == 1))
    joined = {name: np.concatenate([part[name] for part in features]) for name in features[0]}
    is_offered = np.concatenate(offered)
    repeats = len(is_offered) / photos.answerable().sum()  # which are no further evidence
    model = fit_logit_model(joined, np.concatenate(right), is_offered, _RIDGE * repeats)
    probabilities = option_probabilities(np.where(is_offered, model.logits(joined), -np.inf))
    confidences = np.sort(probabilities.max(axis=1)[np.concatenate(is_full_size)])
    mean_above = np.cumsum(confidences[::-1])[::-1] / np.arange(len(confidences), 0, -1)
    points = np.linspace(0, len(confidences) - 1, 50).astype(int)
    return Assigner(
        reranker=reranker,
        choice=model,
        items=items,
        confidences=confidences[points].tolist(),
        precisions=mean_above[points].tolist(),
    )
