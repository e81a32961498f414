"""How much `assign` can file unseen, tried on labelled photos."""

from dataclasses import dataclass

import numpy as np

from pipeline_alex.scoring.assigning import Assigner, trials
from pipeline_alex.scoring.items import ItemPhotos
from pipeline_alex.scoring.logistic import Numbers
from pipeline_alex.scoring.photos import Mask, Photos

PRECISIONS = (0.8, 0.9, 0.95, 0.99)
_CASES = 2000


@dataclass(frozen=True)
class Filed:
    precision: float  # that was asked for
    share: float  # of the photos whose item the catalogue has, those that are rightly `known`
    right: float | None  # of the photos that are `known`


@dataclass(frozen=True)
class Filing:
    """A value for each new photo of the trials."""

    assigner: Assigner
    confidences: Numbers
    right: Mask  # whether its likeliest item is its own
    absent: Mask  # whether the catalogue lacks its item
    catalogue: ItemPhotos  # of one trial

    @classmethod
    def tried(cls, assigner: Assigner, photos: Photos) -> "Filing | None":
        parts = []
        for trial in trials(photos, _CASES):
            ranked = assigner.rank(trial.catalogue, trial.queries)
            right = trial.labels[ranked.photos[:, 0]] == trial.truths
            parts.append((ranked.probabilities[:, 0], right, ~np.isin(trial.truths, trial.labels)))
        if not parts:
            return None
        confidences, right, absent = map(np.concatenate, zip(*parts, strict=True))
        return cls(assigner, confidences, right, absent, trial.catalogue)

    def scores(self) -> dict[str, float]:
        decided = np.where(self.confidences >= 0.5, self.right, self.absent)
        return {
            "assign_accuracy": float(decided.mean()),
            "assign_confidence": float(self.confidences.mean()),
            "assign_top1": float(self.right.mean()),
        }

    def filed(self) -> list[Filed]:
        found = []
        for precision in PRECISIONS:
            right = self.right[self.confidences >= self.assigner.bar(precision, self.catalogue)]
            share = float(right.sum() / (~self.absent).sum())
            found.append(Filed(precision, share, float(right.mean()) if len(right) else None))
        return found
