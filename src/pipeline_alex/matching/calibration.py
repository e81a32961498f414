"""All that a matching model has learnt on held-out photos about telling items apart."""

from collections.abc import Sequence

import numpy as np

from pipeline_alex.matching.assignment import MIN_CALIBRATED_ITEMS, Assigner, fit_assigner
from pipeline_alex.matching.episodes import MIN_ITEMS, HeldOut
from pipeline_alex.matching.grouping import GroupingRule, choose_rule, find_groups
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.reranking import Reranker, fit_reranker
from pipeline_alex.metrics.arrays import Floats, Integers
from pipeline_alex.metrics.retrieval import retrieve
from pipeline_alex.records import Record

MAX_FITTED_PHOTOS = 4000


class MatchCalibration(Record):
    same_item_cosine: float  # that 95% of the right answers reach
    grouping: GroupingRule
    assigner: Assigner | None = None  # with the re-ranker

    @property
    def reranker(self) -> Reranker | None:
        return self.assigner.reranker if self.assigner else None

    @property
    def grouping_caveat(self) -> str | None:
        """A group has no `unsure`."""
        if not self.assigner or self.assigner.items >= MIN_CALIBRATED_ITEMS:
            return None
        return (
            f"The grouping threshold was fitted on only {self.assigner.items} items, so groups may "
            "be far off. Check them, or label more products and train again."
        )

    def groups(self, embeddings: Floats, prefer: str = "balanced") -> Integers:
        return find_groups(embeddings, self.grouping, prefer, self.reranker)


def calibrate_matching(val: LabelledEmbeddings, held_out: Sequence[HeldOut]) -> MatchCalibration:
    """The re-ranker and grouping are fitted within `val`, and the assigner on `held_out`."""
    found = retrieve(val.embeddings, val.labels, val.variants, val.is_query, val.is_gallery)
    right_cosines = found.cosines[found.first_hit == 0, 0]
    sample, assigner = val.sample(MAX_FITTED_PHOTOS), None
    if (items := len(np.unique(sample.labels[sample.answerable()]))) >= MIN_ITEMS:
        assigner = fit_assigner(held_out, fit_reranker(sample), items)
    reranker = assigner.reranker if assigner else None
    return MatchCalibration(
        same_item_cosine=float(np.quantile(right_cosines, 0.05)) if len(right_cosines) else 1.0,
        grouping=choose_rule(sample.embeddings, sample.labels, reranker),
        assigner=assigner,
    )
