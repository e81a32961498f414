"""Misfiled photos, and items that are one product. Each item is judged by a fit without it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.scoring.algebra import label_means
from pipeline_alex.scoring.doubting import counted_chances, fault_chances, fault_ratios
from pipeline_alex.scoring.logistic import Numbers
from pipeline_alex.scoring.retrieval import similarity_blocks
from pipeline_alex.tasks.match.whitening import evening, whitening, within_items
from pipeline_alex.tasks.parts import Indices

_FOLDS, _RIVALS = 4, 10
FEWEST_ITEMS = _FOLDS


@dataclass(frozen=True)
class Doubts:
    """The chance that each photo or item is filed wrongly, and the item that it belongs to."""

    subjects: Indices
    chances: Numbers
    others: Indices

    def over(self, least: float) -> Iterator[tuple[int, float, int]]:
        parts = self.subjects, self.chances, self.others
        return zip(*(part[self.chances >= least].tolist() for part in parts), strict=True)


class _Cases:
    """Real cases and planted faults, gathered fold by fold."""

    def __init__(self) -> None:
        self.real: dict[str, list[Tensor]] = defaultdict(list)
        self.planted: dict[str, list[Tensor]] = defaultdict(list)
        self.pairs: list[Tensor] = [torch.empty(2, 0, dtype=torch.long)]

    def add(self, features: dict[str, Tensor], pairs: tuple[Tensor, Tensor] | None = None) -> None:
        """A real case comes with its subject and the other item."""
        for name, values in features.items():
            (self.real if pairs else self.planted)[name].append(values)
        self.pairs += [torch.stack(pairs)] if pairs else []

    def doubts(self, chances: Callable[[Numbers, Numbers], Numbers]) -> Doubts:
        real, planted = (
            {name: torch.cat(parts).double().numpy() for name, parts in side.items()}
            for side in (self.real, self.planted)
        )
        ratios, of_planted = fault_ratios(real, planted)
        order = np.argsort(-ratios, kind="stable")
        subjects, others = torch.cat(self.pairs, 1).numpy()[:, order]
        return Doubts(subjects, chances(ratios[order], of_planted), others)


def find_doubts(features: Tensor, items: Indices) -> tuple[Doubts, Doubts]:
    """Of photos, and of items; the surest first. `items` counts from 0, with no gaps."""
    evened, labels = features @ evening(features), torch.from_numpy(items)
    random, sizes = torch.Generator().manual_seed(0), torch.bincount(labels)
    folds = (torch.randperm(len(sizes), generator=random) % _FOLDS)[labels]
    spreads = [within_items(evened[folds == fold], labels[folds == fold]) for fold in range(_FOLDS)]
    photos, twins = _Cases(), _Cases()
    for fold in range(_FOLDS):
        scatters, counts = zip(*spreads[:fold], *spreads[fold + 1 :], strict=True)
        unit = normalize(evened @ whitening(torch.stack(scatters).sum(dim=0), sum(counts)))
        held_out = _Fold(unit, labels, label_means(unit, labels, len(sizes)), sizes, random)
        held_out.add_photos(photos, torch.where((folds == fold) & (sizes[labels] > 1))[0])
        held_out.add_items(twins, torch.where(folds == fold)[0])
    return photos.doubts(lambda real, _: fault_chances(real)), twins.doubts(counted_chances)


@dataclass(frozen=True)
class _Fold:
    unit: Tensor
    labels: Tensor
    means: Tensor  # so a product with one of them is a mean cosine
    sizes: Tensor
    random: torch.Generator

    def add_photos(self, cases: _Cases, rows: Tensor) -> None:
        """Each photo in its own item, and as if it had been filed under any other."""
        for block, cosines in similarity_blocks(self.unit[rows], self.means, 1 << 23):
            own, each = self.labels[rows[block]], torch.arange(len(cosines))
            mates = self.sizes[own] - 1
            cosines[each, own] = (cosines[each, own] * self.sizes[own] - 1) / mates
            step = torch.randint(1, len(self.means), own.shape, generator=self.random)
            other = (own + step) % len(self.means)
            best = cosines.topk(2)
            for item, size in ((own, mates), (other, self.sizes[other])):
                cosine, place = cosines[each, item], (best.indices[:, 0] == item).long()
                features = {
                    "cosine": cosine,
                    "rival": best.values[each, place],
                    "rank": (cosines > cosine[:, None]).sum(dim=1).log1p(),
                    "mates": size.log(),
                    "alone": (size == 1).float(),  # of two photos, either may be the stray
                }
                cases.add(
                    features, (rows[block], best.indices[each, place]) if item is own else None
                )

    def add_items(self, cases: _Cases, rows: Tensor) -> None:
        """Each item with its nearest, and as if its photos had been filed under two names."""
        items, members = self.labels[rows].unique(return_inverse=True)
        cosines, others = self._nearest(self.means[items], items)
        crowding = cosines[:, 1:].mean(dim=1)
        several = items[self.sizes[items] > 1]
        usual = _within(self.means[several], self.sizes[several]).mean().nan_to_num()
        own = _cohesion(self.means[items], self.sizes[items], usual)
        features = {"cosine": cosines[:, 0], "crowding": crowding, "cohesion": own}
        cases.add(features, (items, others[:, 0]))
        sides = 2 * members + torch.randint(2, members.shape, generator=self.random)
        halves = label_means(self.unit[rows], sides, 2 * len(items)).unflatten(0, (-1, 2))
        across = halves.prod(dim=1).sum(dim=1)
        # A fault that is not its twin's nearest would never be offered.
        offered = halves.any(dim=2).all(dim=1) & (across > cosines[:, 0])
        own = _cohesion(halves[:, 0], sides.bincount(minlength=2 * len(items))[::2], usual)
        features = {"cosine": across, "crowding": crowding, "cohesion": own}
        cases.add({name: values[offered] for name, values in features.items()})

    def _nearest(self, means: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        count = min(_RIVALS, len(self.means) - 1)
        cosines, others = torch.empty(len(means), count), torch.empty(len(means), count).long()
        for block, similar in similarity_blocks(means, self.means):
            similar[torch.arange(len(similar)), items[block]] = -torch.inf
            cosines[block], others[block] = similar.topk(count)
        return cosines, others


def _within(means: Tensor, sizes: Tensor) -> Tensor:
    """The mean cosine between two photos of each item."""
    return (means.square().sum(dim=1) * sizes - 1) / (sizes - 1).clamp(min=1)


def _cohesion(means: Tensor, sizes: Tensor, usual: Tensor) -> Tensor:
    """The mean cosine within each item, drawn to the usual one where its photos are few.

    Two halves of a product lie as close as the photos of either do. Look-alikes lie farther.
    """
    evidence, weight = (sizes - 1).clamp(0, 3), 0.5
    return (_within(means, sizes) * evidence + usual * weight) / (evidence + weight)
