"""The probability that a photo shows each item of a catalogue, or none of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from pipeline_alex.records import Record
from pipeline_alex.scoring.items import WEIGHED, ItemPhotos
from pipeline_alex.scoring.logistic import Linear, Numbers, fit_choice, probabilities
from pipeline_alex.scoring.photos import Floats, Photos
from pipeline_alex.scoring.reranking import Reranker
from pipeline_alex.scoring.retrieval import Integers

KNOWN, NEW, UNSURE = DECISIONS = ("known", "new", "unsure")
PRECISION = 0.95
FEWEST_ITEMS = 3  # that have a photo to find, so that a trial can leave one out
_ABSENT = 1 / 3  # the share of photos that are taken to show new items
_SHARES = (1, 1 / 2)  # catalogues of two sizes teach how the odds change with size
_CASES, _MOST_TRIALS, _RIDGE = 5000, 60, 0.5
_FEW_ITEMS = 50
_SURELY_NEW = 0.7  # the probability of none of the items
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
    share: float  # of the items that took part


class Assigner(Record):
    reranker: Reranker
    choice: Linear
    items: int  # that it was fitted on
    # In the largest trials, photos with at least each confidence had that mean confidence.
    confidences: list[float]
    precisions: list[float]

    def rank(self, catalogue: ItemPhotos, queries: Floats, count: int = 1) -> Ranked:
        """Of all the items that are weighed. Any further ones have the probability 0."""
        parts = []
        for block in catalogue.blocks(queries):
            found = catalogue.shortlist(block, max(count, WEIGHED))
            odds = self.choice.odds(catalogue.features(block, found, self.reranker, self.items))
            # No trial has a photo that is in the catalogue already.
            certain = odds.max(axis=1, keepdims=True, initial=0) + _SAME_PHOTO_ODDS
            odds = np.where(found.cosines[:, :WEIGHED] >= _SAME_PHOTO, certain, odds)
            chances = np.zeros(found.photos.shape)
            chances[:, :WEIGHED] = probabilities(odds)
            order = np.arange(len(block))[:, None], np.argsort(-chances, axis=1, kind="stable")
            parts.append((found.photos[order], found.cosines[order], chances[order]))
        return Ranked(*map(np.concatenate, zip(*parts, strict=True)))

    def bar(self, precision: float, catalogue: ItemPhotos) -> float:
        """The least confidence of a photo that is `known`.

        A larger catalogue has fewer sure answers to make up for those just over the bar. So the
        less that the trials can speak for it, the nearer the bar comes to the one that would suit
        confidences that are spread evenly.
        """
        tried = np.interp(precision, self.precisions, self.confidences, right=precision)
        trust = self.items / (self.items + _FEW_ITEMS + len(catalogue) / 2)
        return float(np.clip(trust * tried + (1 - trust) * (2 * precision - 1), 0.5, precision))

    def decisions(self, chances: Numbers, precision: float, catalogue: ItemPhotos) -> list[str]:
        known, new = (
            chances[:, 0] >= self.bar(precision, catalogue),
            chances.sum(axis=1) < 1 - _SURELY_NEW,
        )
        return np.select([known, new], [KNOWN, NEW], UNSURE).tolist()


def trials(photos: Photos, cases: int, shares: tuple[float, ...] = (1,)) -> Iterator[Trial]:
    """One photo of each item is new, with its variant, and a third of those items are left out."""
    random, made = np.random.default_rng(0), 0
    photos = photos.take(np.argsort(photos.labels, kind="stable"))
    answerable, items = np.flatnonzero(photos.answerable()), photos.labels.max() + 1
    for share in islice(cycle(shares), _MOST_TRIALS):
        present = random.random(items) < share
        drawn = random.permutation(answerable[present[photos.labels[answerable]]])
        queries = drawn[np.unique(photos.labels[drawn], return_index=True)[1]]
        if len(queries) < FEWEST_ITEMS:
            continue
        present[random.permutation(photos.labels[queries])[: round(len(queries) * _ABSENT)]] = False
        kept = photos.searched & present[photos.labels]
        kept &= ~np.isin(photos.variants, photos.variants[queries])
        catalogue = ItemPhotos(photos.unit[kept], labels := photos.labels[kept])
        yield Trial(photos.unit[queries], photos.labels[queries], catalogue, labels, share)
        if (made := made + len(queries)) >= cases:
            return


def fit_assigner(photos: Photos, reranker: Reranker) -> Assigner:
    items = len(np.unique(photos.labels[photos.answerable()]))
    features, right, offered, whole = [], [], [], []
    for trial in trials(photos, _CASES, _SHARES):
        found = trial.catalogue.shortlist(trial.queries)
        lacking = (0, 0), (0, WEIGHED - found.photos.shape[1])
        weighed = trial.catalogue.features(trial.queries, found, reranker, items)
        features.append({name: np.pad(values, lacking) for name, values in weighed.items()})
        right.append(np.pad(trial.labels[found.photos] == trial.truths[:, None], lacking))
        offered.append(np.pad(np.ones(found.photos.shape, bool), lacking))
        whole += [trial.share == 1] * len(trial.queries)
    joined = {name: np.concatenate([part[name] for part in features]) for name in features[0]}
    is_offered = np.concatenate(offered)
    repeats = len(is_offered) / photos.answerable().sum()  # which are no further evidence
    choice = fit_choice(joined, np.concatenate(right), is_offered, _RIDGE * repeats)
    chances = probabilities(np.where(is_offered, choice.odds(joined), -np.inf))
    best = np.sort(chances.max(axis=1)[whole])
    means = np.cumsum(best[::-1])[::-1] / np.arange(len(best), 0, -1)
    some = np.linspace(0, len(best) - 1, 50).astype(int)
    return Assigner(
        reranker=reranker,
        choice=choice,
        items=items,
        confidences=best[some].tolist(),
        precisions=means[some].tolist(),
    )
