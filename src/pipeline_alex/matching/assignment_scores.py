"""How many photos `assign` can file without a person checking, measured on labelled ones."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.matching.assignment import DECISIONS, Assigner
from pipeline_alex.matching.drift import ExpectedShares
from pipeline_alex.matching.episodes import HeldOut, episodes
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.metrics.arrays import Doubles, Mask

PRECISIONS = (0.8, 0.9, 0.95, 0.99)
_QUERIES = 1500


@dataclass(frozen=True)
class OperatingPoint:
    precision: float  # that was asked for
    share: float  # of the photos whose item the catalogue has, those that are rightly `known`
    right: float | None  # of the photos that are `known`


@dataclass(frozen=True)
class AssignmentScores:
    """A value for each query of the episodes."""

    assigner: Assigner
    confidences: Doubles
    right: Mask  # whether its likeliest item is its own
    absent: Mask  # whether the catalogue lacks its item
    is_in_distribution: Mask
    decisions: NDArray[np.str_]  # `(queries, PRECISIONS)`
    catalogue: ItemIndex  # of one episode
    items: int  # that gave queries

    @classmethod
    def of(cls, assigner: Assigner, held_out: HeldOut) -> "AssignmentScores | None":
        parts = []
        for episode in episodes([held_out], _QUERIES):
            ranking = assigner.rank(episode.catalogue, episode.queries)
            right = episode.catalogue_labels[ranking.photos[:, 0]] == episode.query_labels
            decisions = [assigner.decisions(ranking, p, episode.catalogue) for p in PRECISIONS]
            facts = ranking.probabilities[:, 0], right, episode.is_new, ranking.is_in_distribution
            parts.append((*facts, np.transpose(decisions)))
        if not parts:
            return None
        confidences, right, absent, is_in_distribution, decided = map(
            np.concatenate, zip(*parts, strict=True)
        )
        return cls(
            assigner,
            confidences,
            right,
            absent,
            is_in_distribution,
            decided,
            episode.catalogue,
            len(episode.queries),
        )

    def expected_shares(self) -> list[ExpectedShares]:
        def shares(decisions: NDArray[np.str_]) -> dict[str, float]:
            return {decision: float(np.mean(decisions == decision)) for decision in DECISIONS}

        return [
            ExpectedShares(
                precision,
                self.items,
                all=shares(decisions),
                catalogued=shares(decisions[~self.absent]),
                absent=shares(decisions[self.absent]),
            )
            for precision, decisions in zip(PRECISIONS, self.decisions.T, strict=True)
        ]

    def scores(self) -> dict[str, float]:
        decided = np.where(self.confidences >= 0.5, self.right, self.absent)
        return {
            "assign_accuracy": float(decided.mean()),
            "assign_confidence": float(self.confidences.mean()),
            "assign_top1": float(self.right.mean()),
        }

    def operating_points(self) -> list[OperatingPoint]:
        points = []
        for precision in PRECISIONS:
            threshold = self.assigner.threshold(precision, self.catalogue)
            right = self.right[self.is_in_distribution & (self.confidences >= threshold)]
            share = float(right.sum() / (~self.absent).sum())
            points.append(OperatingPoint(precision, share, right.mean() if len(right) else None))
        return points
