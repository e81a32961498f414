"""All that a matching model has learnt on val about telling items apart by their embeddings."""

import numpy as np

from pipeline_alex.matching.assignment import MIN_ITEMS, Assigner, fit_assigner
from pipeline_alex.matching.grouping import GroupingRule, choose_rule, find_groups
from pipeline_alex.matching.labelled import LabelledEmbeddings
from pipeline_alex.matching.reranking import Reranker, fit_reranker
from pipeline_alex.metrics.arrays import Floats, Integers
from pipeline_alex.metrics.retrieval import retrieve
from pipeline_alex.records import Record

MAX_FITTED_PHOTOS = 4000
_FEW_ITEMS = 30


class MatchCalibration(Record):
    same_item_cosine: float  # that 95% of the right answers reach
    grouping: GroupingRule
    assigner: Assigner | None = None  # with the re-ranker

    @property
    def reranker(self) -> Reranker | None:
        return self.assigner.reranker if self.assigner else None

    @property
    def caveat(self) -> str | None:
        if not self.assigner or self.assigner.items >= _FEW_ITEMS:
            return None
        return (
            f"The probabilities were fitted on only {self.assigner.items} items, so decisions and "
            "groups may be far off. Check them, or label more products and train again."
        )

    def groups(self, embeddings: Floats, prefer: str = "balanced") -> Integers:
        return find_groups(embeddings, self.grouping, prefer, self.reranker)


def calibrate_matching(photos: LabelledEmbeddings) -> MatchCalibration:
    found = retrieve(
        photos.embeddings, photos.labels, photos.variants, photos.is_query, photos.is_gallery
    )
    right_cosines = found.cosines[found.first_hit == 0, 0]
    sample, reranker, assigner = photos.sample(MAX_FITTED_PHOTOS), None, None
    if len(np.unique(sample.labels[sample.answerable()])) >= MIN_ITEMS:
        reranker = fit_reranker(sample)
        assigner = fit_assigner(sample, reranker)
    return MatchCalibration(
        same_item_cosine=float(np.quantile(right_cosines, 0.05)) if len(right_cosines) else 1.0,
        grouping=choose_rule(sample.embeddings, sample.labels, reranker),
        assigner=assigner,
    )
