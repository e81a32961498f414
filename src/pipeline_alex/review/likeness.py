"""Which products some new photos may show, and which of them belong together.

Each answer adds to the catalogue. So the model ranks again for every question, within the part of
the catalogue that is near its photos, and among the new photos that have been filed so far.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_alex.matching.assignment import Assigner
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.photos import Photos
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.metrics.neighbours import nearest

_NEAR = 128  # photos of the catalogue, and filed ones, that a photo is ranked against
_CONSIDERED = 24  # open photos nearest to a question's first, which may join it
# The least probability that one of those shows the same product, if the first photo is surely of a
# new product, and if it is surely of a known one. To take a photo out is a single click.
_TOGETHER_IF_NEW, _TOGETHER_IF_KNOWN = 0.15, 0.4
_GROUP = ""  # the label of a question's photos, while others are ranked against them

Filed = Mapping[int, str]  # the label of each new photo that has one, by its row


@dataclass(frozen=True)
class Candidate:
    label: str
    probability: float
    cosine: float
    row: int  # of its nearest photo,
    is_new_photo: bool  # among the new photos, or else in the catalogue


class Likeness:
    def __init__(
        self, assigner: Assigner, catalogue: Photos, labels: Sequence[str], new: Photos
    ) -> None:
        """`labels` has one for each photo of the catalogue."""
        self._assigner, self._catalogue, self._labels, self._new = assigner, catalogue, labels, new
        self._near = _nearest_rows(new, catalogue, _NEAR)
        # Those with a close twin are asked first. They start the groups that odd views then join.
        twins = nearest(new.embeddings, new.embeddings, 2).cosines[:, -1]
        self.order: list[int] = np.argsort(-twins, kind="stable").tolist()

    def products(self, rows: Sequence[int], filed: Filed) -> list[Candidate]:
        """For photos of one product, the likeliest first."""
        found = defaultdict(list)
        for candidates in self._ranked(rows, filed):
            for candidate in candidates:
                found[candidate.label].append(candidate)
        best = {label: max(own, key=lambda c: c.cosine) for label, own in found.items()}
        sums = {label: sum(c.probability for c in own) for label, own in found.items()}
        return sorted(best.values(), key=lambda c: (sums[c.label], c.cosine), reverse=True)

    def together(self, first: int, others: Sequence[int], filed: Filed, most: int) -> list[int]:
        """A photo and those of the others that probably show its product, the surest first.

        Another photo does so if it is most like the group itself, or like the same known product.
        """
        near = _nearest_rows(self._new[np.array([first])], self._new[_rows(others)], _CONSIDERED)
        group, left = [first], [others[number] for number in near[0].tolist()]
        shown = {c.label: c.probability for c in self._ranked([first], filed)[0]}
        # A first photo that is probably catalogued must not gather a new product that is like it.
        least = np.interp(sum(shown.values()), (0, 1), (_TOGETHER_IF_NEW, _TOGETHER_IF_KNOWN))
        shown[_GROUP] = 1.0
        while left and len(group) < most:
            ranked = self._ranked(left, {**filed, **dict.fromkeys(group, _GROUP)})
            same = [sum(c.probability * shown.get(c.label, 0) for c in own) for own in ranked]
            if max(same) < least:
                break
            group.append(left.pop(int(np.argmax(same))))
        return group

    def drawn_elsewhere(self, labels: Mapping[int, str], filed: Filed) -> list[int]:
        """The photos that lose these labels once the filed photos are in the catalogue."""
        rows, others = _rows(list(labels)), _rows(list(filed))
        if not (len(rows) and len(others)):
            return []
        own = self._new.embeddings[rows]
        found = nearest(own, self._new.embeddings[others], 1)
        before = np.vecdot(own, self._catalogue.embeddings[self._near[rows, 0]])
        return [
            row
            for row in rows[found.cosines[:, 0] > before].tolist()
            if self._ranked([row], filed)[0][0].label != labels[row]
        ]

    def _ranked(self, rows: Sequence[int], filed: Filed) -> list[list[Candidate]]:
        queries, every = self._new[_rows(rows)], _rows(list(filed))
        old = np.unique(self._near[_rows(rows)])
        new = every[np.unique(_nearest_rows(queries, self._new[every], _NEAR))]
        labels = [self._labels[row] for row in old] + [filed[row] for row in new]
        items = np.unique(labels, return_inverse=True)[1]
        order, places = np.argsort(items, kind="stable"), np.concatenate([old, new]).tolist()
        photos = Photos.joined([self._catalogue[old], self._new[new]])
        ranking = self._assigner.rank(ItemIndex(photos[order], items[order]), queries)
        return [
            [
                Candidate(labels[n], probability, cosine, places[n], n >= len(old))
                for n, probability, cosine in zip(*(part.tolist() for part in own), strict=True)
            ]
            for own in zip(
                order[ranking.photos], ranking.probabilities, ranking.cosines, strict=True
            )
        ]


def _rows(numbers: Sequence[int]) -> Integers:
    return np.array(numbers, np.int64)


def _nearest_rows(queries: Photos, among: Photos, count: int) -> Integers:
    if not len(among):
        return np.empty((len(queries), 0), np.int64)
    return nearest(queries.embeddings, among.embeddings, min(count, len(among))).rows
