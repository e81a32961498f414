"""Matching: embeddings in which the photos of one item lie together."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize, softplus

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.data.packed import Packed
from pipeline_alex.scoring.grouping import choose_rule
from pipeline_alex.scoring.retrieval import Retrieval, one_of_n, retrieve
from pipeline_alex.tasks.task import (
    WIDEST,
    Indices,
    Solution,
    main_directions,
    within_label_spread,
)

# Added to the within-item variances, in units of their mean. The first leaves features as they are.
_SHRINKAGES = (1e6, 10.0, 2.0, 0.5, 0.15)
_FIT_WIDTH, _SCRATCH_WIDTH = 256, 128
_MASKED = -1e4


class Match:
    def __init__(self, data: Packed, settings: TrainSettings) -> None:
        self.train, self.val, self.settings = data["train"], data["val"], settings
        firsts = np.unique(self.train.variants, return_index=True)[1]
        # An item with one variant can only be paired with itself, differently augmented.
        self._alone = np.bincount(self.train.labels[firsts])[self.train.labels] == 1

    def head_width(self) -> int:
        return _SCRATCH_WIDTH if self.settings.embedding is None else self.settings.embedding

    def order(self, random: np.random.Generator | None) -> Indices:
        """Pairs, query first. Pairing an item's halves sets roles and variants face to face."""
        train, count = self.train, len(self.train)
        draw = random.permutation(count) if random else np.arange(count)
        photos = np.lexsort((draw, draw[train.variants], train.roles, train.labels))
        labels = train.labels[photos]
        start, stop = (np.searchsorted(labels, labels, side) for side in ("left", "right"))
        half = (stop - start + 1) // 2
        first = np.flatnonzero(np.arange(count) - start < half)
        second = np.where(first + half[first] < stop[first], first + half[first], start[first])
        # Two pairs of an item travel together, which gives each photo more positives.
        together = 1 if self.settings.loss == "rolled" else 2
        clump = first - (first - start[first]) % together
        place = random.permutation(count)[clump] if random else photos[clump]
        pairs = np.stack([photos[first], photos[second]], axis=1)
        return pairs[np.argsort(place, kind="stable")].ravel()

    def targets(self, indices: Indices, random: np.random.Generator) -> list[NDArray[Any]]:
        labels = self.train.labels[indices]
        if self.settings.loss != "rolled":
            variants = np.where(
                self._alone[indices], -1 - np.arange(len(indices)), self.train.variants[indices]
            )
            return [labels, variants]
        pairs = len(indices) // 2
        offsets = random.permutation(np.arange(1, pairs))[: self.settings.negatives]
        rolled = (np.arange(pairs)[:, None] + np.append(0, offsets)) % pairs
        own_item = labels[1::2][rolled] == labels[::2, None]
        own_item[:, 0] = False
        return [rolled, own_item]

    def loss(self, outputs: Tensor, targets: list[Tensor]) -> tuple[Tensor, Tensor]:
        function = rolled_loss if self.settings.loss == "rolled" else contrastive_loss
        return function(normalize(outputs), targets[0], targets[1], self.settings.temperature)

    def _scored(self, outputs: Tensor) -> tuple[Tensor, Indices, Indices]:
        keep = np.flatnonzero(self.val.scored[: len(outputs)])
        return outputs[keep], self.val.labels[keep], self.val.variants[keep]

    def _search(self, outputs: Tensor) -> Retrieval:
        return retrieve(*self._scored(outputs))

    def validate(self, outputs: Tensor) -> dict[str, float]:
        scores, settings = self._search(outputs).scores(), self.settings
        error, loss = one_of_n(*self._scored(outputs), settings.negatives, settings.temperature)
        return {
            "score": scores["map_at_r"],
            "error": error,
            "loss": loss,
            "recall_at_1": scores["recall_at_1"],
        }

    def solve(self, train: Tensor, val: Tensor, *, final: bool) -> Solution:
        """Whiten by what varies within an item, then keep the directions that vary most."""
        labels = torch.from_numpy(self.train.labels[: len(train)])
        variances, directions = within_label_spread(train, labels)
        covariance = directions.T @ (train.T @ train) @ directions
        asked = self.settings.embedding
        widths = [asked] if asked else [_FIT_WIDTH, WIDEST]
        solutions = []
        for shrinkage in _SHRINKAGES if final else (_SHRINKAGES[0], 2.0, 0.3):
            scale = (variances / variances.mean() + shrinkage).rsqrt()
            scale /= scale.max()
            main = main_directions(covariance * scale * scale[:, None], max(widths))
            for width in widths:
                projection = (directions * scale) @ main[:, :width]
                scores = self._search(val @ projection).scores()
                kept = projection.shape[1]
                how = "not whitened" if shrinkage == _SHRINKAGES[0] else f"shrinkage {shrinkage:g}"
                method = f"{how}, {kept} numbers"
                head = torch.eye(asked or kept, kept), torch.zeros(asked or kept)
                score = scores["map_at_r"], scores["recall_at_1"]
                solutions.append(Solution(*score, method, projection, *head))
        return max(solutions, key=lambda solution: solution.score)

    def calibrate(self, outputs: Tensor) -> dict[str, Any]:
        embeddings, labels, _ = self._scored(outputs)
        found = self._search(outputs)
        # `search` says that nothing is close below the cosine that 95% of right answers reach.
        right = found.cosines[found.first_hit == 0, 0]
        return {
            "same_item_cosine": float(np.quantile(right, 0.05)) if len(right) else 1.0,
            "grouping": choose_rule(embeddings, labels),
        }


def contrastive_loss(
    unit: Tensor, labels: Tensor, variants: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Each positive pair in a softmax against all the batch's photos of other items."""
    logits = unit @ unit.T / temperature
    same_item = labels[:, None] == labels
    positive = same_item & (variants[:, None] != variants)
    negatives = logits.masked_fill(same_item, _MASKED)
    losses = softplus(negatives.logsumexp(dim=1, keepdim=True) - logits)
    wrong = negatives.amax(dim=1, keepdim=True) >= logits
    pairs = positive.sum().clamp(min=1)
    return (losses * positive).sum() / pairs, (wrong & positive).sum() / pairs


def rolled_loss(
    unit: Tensor, rolled: Tensor, own_item: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Rows alternate A and B. Each A meets the Bs in its row of `rolled`, its own match first."""
    logits = (unit[::2] @ unit[1::2].T).gather(1, rolled) / temperature
    logits = logits.masked_fill(own_item, _MASKED)
    wrong = (logits[:, 1:] >= logits[:, :1]).any(dim=1)
    return -logits.log_softmax(dim=1)[:, 0].mean(), wrong.float().mean()
