"""The probability that a photo shows each item of a catalogue, or none of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_alex.records import Record
from pipeline_alex.scoring.items import ItemPhotos
from pipeline_alex.scoring.logistic import Linear, Numbers, fit_choice, probabilities
from pipeline_alex.scoring.photos import Floats, Mask, Photos
from pipeline_alex.scoring.reranking import Reranker
from pipeline_alex.scoring.retrieval import Integers

KNOWN, NEW, UNSURE = DECISIONS = ("known", "new", "unsure")
PRECISION = 0.95
ABSENT = 1 / 3  # the share of photos that are taken to show new items
WEIGHED = 10  # items for each photo. Any others have the probability 0.
_TRIALS, _RIDGE = 4000, 1.0
_SAME_PHOTO, _SAME_PHOTO_ODDS = 0.99999, 10.0


@dataclass(frozen=True)
class Ranked:
    """All are `(queries, items)`, the likeliest item first."""

    photos: Integers
    cosines: Floats
    probabilities: Numbers


@dataclass(frozen=True)
class Trial:
    """New photos, and a catalogue that lacks the items of some."""

    queries: Floats
    truths: Integers
    catalogue: ItemPhotos
    labels: Integers  # of the catalogue's photos


class Assigner(Record):
    reranker: Reranker
    choice: Linear
    # In the trials, photos with at least each confidence were right in that share.
    confidences: list[float]
    precisions: list[float]

    def rank(
        self, catalogue: ItemPhotos, queries: Floats, count: int, allowed: Mask | None = None
    ) -> Ranked:
        found = catalogue.shortlist(queries, max(count, WEIGHED), allowed, WEIGHED)
        chances = np.zeros(found.photos.shape)
        if len(queries):
            odds = self.choice.odds(catalogue.features(found, WEIGHED, self.reranker))
            # No trial has a photo that is in the catalogue already.
            certain = odds.max(axis=1, keepdims=True, initial=0) + _SAME_PHOTO_ODDS
            odds = np.where(found.cosines[:, :WEIGHED] >= _SAME_PHOTO, certain, odds)
            chances[:, :WEIGHED] = probabilities(odds)
        order = np.argsort(-chances, axis=1, kind="stable")
        parts: list[Any] = [found.photos, found.cosines, chances]
        return Ranked(*(np.take_along_axis(part, order, 1) for part in parts))

    def bar(self, precision: float) -> float:
        """The least confidence of a photo that is `known`."""
        found = np.interp(precision, self.precisions, self.confidences, right=precision)
        return float(np.clip(found, 0.5, precision))

    def decisions(self, chances: Numbers, precision: float) -> list[str]:
        known, new = chances[:, 0] >= self.bar(precision), chances.sum(axis=1) < 0.5
        return np.select([known, new], [KNOWN, NEW], UNSURE).tolist()


def trials(photos: Photos, wanted: int, seed: int = 0) -> Iterator[Trial]:
    """One photo of each item is new, with its variant, and a third of the items are left out."""
    random, made = np.random.default_rng(seed), 0
    photos = photos.take(np.argsort(photos.labels, kind="stable"))
    answerable, items = np.flatnonzero(photos.answerable()), photos.labels.max() + 1
    for _ in range(100 if len(answerable) else 0):
        drawn = random.permutation(answerable)
        queries = drawn[np.unique(photos.labels[drawn], return_index=True)[1]]
        absent = np.zeros(items, bool)
        absent[random.permutation(photos.labels[queries])[: round(len(queries) * ABSENT)]] = True
        kept = photos.searched & ~absent[photos.labels]
        kept &= ~np.isin(photos.variants, photos.variants[queries])
        labels = photos.labels[kept]
        catalogue = ItemPhotos(photos.unit[kept], labels)
        yield Trial(photos.unit[queries], photos.labels[queries], catalogue, labels)
        if (made := made + len(queries)) >= wanted:
            return


def fit_assigner(photos: Photos, reranker: Reranker) -> Assigner:
    features, right, offered = [], [], []
    for trial in trials(photos, _TRIALS):
        found = trial.catalogue.shortlist(trial.queries, WEIGHED, pooled=WEIGHED)
        lacking = (0, 0), (0, WEIGHED - found.photos.shape[1])
        weighed = trial.catalogue.features(found, WEIGHED, reranker)
        features.append({name: np.pad(values, lacking) for name, values in weighed.items()})
        right.append(np.pad(trial.labels[found.photos] == trial.truths[:, None], lacking))
        offered.append(np.pad(np.ones(found.photos.shape, bool), lacking))
    joined = {name: np.concatenate([part[name] for part in features]) for name in features[0]}
    is_offered = np.concatenate(offered)
    repeats = len(is_offered) / photos.answerable().sum()  # which are no further evidence
    choice = fit_choice(joined, np.concatenate(right), is_offered, _RIDGE * repeats)
    best = np.sort(probabilities(np.where(is_offered, choice.odds(joined), -np.inf)).max(axis=1))
    expected = np.cumsum(best[::-1])[::-1] / np.arange(len(best), 0, -1)
    some = np.linspace(0, len(best) - 1, 50).astype(int)
    return Assigner(
        reranker=reranker,
        choice=choice,
        confidences=best[some].tolist(),
        precisions=expected[some].tolist(),
    )
