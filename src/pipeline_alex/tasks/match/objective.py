"""How matching is learnt: pairs of an item's photos, set against other items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize, softplus

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.matching.calibration import MatchCalibration, calibrate_matching
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.metrics.retrieval import one_of_n
from pipeline_alex.packing.packed import Packed
from pipeline_alex.records import Record
from pipeline_alex.tasks.match.fit import fit_probe
from pipeline_alex.tasks.match.held_out import calibration_sets
from pipeline_alex.tasks.match.search import cap_photos_per_item, photos_of, search_split
from pipeline_alex.tasks.match.semi_supervised import fit_semi_supervised
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import LinearProbe, PartlyLabelled, Scores, TrainedModel

_SCRATCH_WIDTH = 128
_MASKED = -1e4


class MatchObjective:
    uncalibrated: Record | None = None
    images_per_example = 2

    def __init__(self, data: Packed, settings: TrainSettings) -> None:
        self.train, self.val, self.settings = data["train"], data["val"], settings
        self.data = data
        self.classes: list[str] = []
        labels, roles = self.train.labels, self.train.roles
        # Photos of one kind, which is one variant or one role, are not positives for each other.
        self._variant_or_role = self.train.variants
        # Whether its item has both queries and a gallery.
        self._has_both_roles = np.zeros(len(labels), bool)
        if self.train.directed:
            share = np.bincount(labels, roles == "A") / np.bincount(labels).clip(min=1)
            self._has_both_roles = (share[labels] > 0) & (share[labels] < 1)
            sides = len(labels) + 2 * labels + (roles == "A")
            self._variant_or_role = np.where(self._has_both_roles, sides, self._variant_or_role)
        firsts = np.unique(self._variant_or_role, return_index=True)[1]
        # An item of one kind can only be paired with itself, differently augmented.
        self._has_one_kind = np.bincount(labels[firsts])[labels] == 1

    def head_width(self) -> int:
        return _SCRATCH_WIDTH if self.settings.embedding is None else self.settings.embedding

    def order(self, random: np.random.Generator | None) -> Integers:
        """Pairs, query first. Pairing an item's halves sets roles and variants face to face."""
        train, count = self.train, len(self.train)
        draw = random.permutation(count) if random else np.arange(count)
        sides = train.roles != "A" if train.directed else train.roles
        photos = np.lexsort((draw, draw[train.variants], sides, train.labels))
        labels = train.labels[photos]
        start, stop = (np.searchsorted(labels, labels, side) for side in ("left", "right"))
        half = (stop - start + 1) // 2
        if train.directed:
            item_queries = np.bincount(train.labels, train.roles == "A").astype(int)[labels]
            half = np.where(self._has_both_roles[photos], item_queries, half)
        first = np.flatnonzero(np.arange(count) - start < half)
        second = np.where(first + half[first] < stop[first], first + half[first], start[first])
        # Each query takes the next of its item's gallery photos, round and round.
        turn = (first - start[first]) % (stop - start - half)[first].clip(min=1)
        second = np.where(self._has_both_roles[photos[first]], (start + half)[first] + turn, second)
        # Two pairs of an item travel together, which gives each photo more positives.
        together = 1 if self.settings.loss == "rolled" else 2
        pair_block = first - (first - start[first]) % together
        place = random.permutation(count)[pair_block] if random else photos[pair_block]
        pairs = np.stack([photos[first], photos[second]], axis=1)
        return pairs[np.argsort(place, kind="stable")].ravel()

    def targets(self, indices: Integers, random: np.random.Generator) -> list[NDArray[Any]]:
        labels = self.train.labels[indices]
        if self.settings.loss != "rolled":
            variants = np.where(
                self._has_one_kind[indices],
                -1 - np.arange(len(indices)),
                self._variant_or_role[indices],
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

    def _scored(self, outputs: Tensor) -> Outputs:
        return cap_photos_per_item(Outputs.of(self.val, outputs))

    def validate(self, outputs: Tensor) -> Scores:
        val, settings = self._scored(outputs), self.settings
        scores, labelled = search_split(val).scores(), (val.values, val.labels, val.variants)
        error, loss = one_of_n(*labelled, settings.negatives, settings.temperature)
        return {
            "score": scores["map_at_r"],
            "error": error,
            "loss": loss,
            "recall_at_1": scores["recall_at_1"],
        }

    def fit_probe(
        self, train: Tensor, val: Tensor, *, quick: bool, widths: Sequence[int] = ()
    ) -> LinearProbe:
        labels = torch.from_numpy(self.train.labels[: len(train)])
        return fit_probe(train, labels, self._scored(val), self.settings.embedding, quick=quick)

    def fit_semi_supervised(self, images: PartlyLabelled) -> tuple[LinearProbe, Record]:
        return fit_semi_supervised(images, self.settings.embedding)

    def calibrate(self, outputs: Tensor, model: TrainedModel) -> MatchCalibration:
        val = self._scored(outputs)
        held_out = calibration_sets(self.data, val, model, self.settings)
        return calibrate_matching(photos_of(val), held_out)


def contrastive_loss(
    embeddings: Tensor, labels: Tensor, variants: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Each positive pair in a softmax against all the batch's photos of other items."""
    logits = embeddings @ embeddings.T / temperature
    same_item = labels[:, None] == labels
    positive = same_item & (variants[:, None] != variants)
    negatives = logits.masked_fill(same_item, _MASKED)
    losses = softplus(negatives.logsumexp(dim=1, keepdim=True) - logits)
    wrong = negatives.amax(dim=1, keepdim=True) >= logits
    pairs = positive.sum().clamp(min=1)
    return (losses * positive).sum() / pairs, (wrong & positive).sum() / pairs


def rolled_loss(
    embeddings: Tensor, rolled: Tensor, own_item: Tensor, temperature: float
) -> tuple[Tensor, Tensor]:
    """Rows alternate A and B. Each A meets the Bs in its row of `rolled`, its own match first."""
    logits = (embeddings[::2] @ embeddings[1::2].T).gather(1, rolled) / temperature
    logits = logits.masked_fill(own_item, _MASKED)
    wrong = (logits[:, 1:] >= logits[:, :1]).any(dim=1)
    return -logits.log_softmax(dim=1)[:, 0].mean(), wrong.float().mean()
