"""All that a model has learnt on val about telling items apart by their embeddings."""

import numpy as np
import torch

from pipeline_alex.records import Record
from pipeline_alex.scoring.assigning import FEWEST_ITEMS, Assigner, fit_assigner
from pipeline_alex.scoring.grouping import GroupingRule, choose_rule, find_groups
from pipeline_alex.scoring.photos import Floats, Photos
from pipeline_alex.scoring.reranking import Reranker, fit_reranker
from pipeline_alex.scoring.retrieval import Integers, retrieve

MOST_FITTED = 4000  # photos
_ROUGH_ITEMS = 30


class Matching(Record):
    same_item_cosine: float  # that 95% of the right answers reach
    grouping: GroupingRule
    assigner: Assigner | None = None  # with the re-ranker

    @property
    def reranker(self) -> Reranker | None:
        return self.assigner.reranker if self.assigner else None

    @property
    def caveat(self) -> str | None:
        if not self.assigner or self.assigner.items >= _ROUGH_ITEMS:
            return None
        return (
            f"The probabilities were fitted on only {self.assigner.items} items, so decisions and "
            "groups may be far off. Check them, or label more products and train again."
        )

    def groups(self, unit: Floats, prefer: str = "balanced") -> Integers:
        return find_groups(torch.from_numpy(unit), self.grouping, prefer, self.reranker)


def fit_matching(photos: Photos) -> Matching:
    unit = torch.from_numpy(photos.unit)
    found = retrieve(unit, photos.labels, photos.variants, photos.asks, photos.searched)
    right, some, assigner = found.cosines[found.first_hit == 0, 0], photos.sample(MOST_FITTED), None
    if len(np.unique(some.labels[some.answerable()])) >= FEWEST_ITEMS:
        assigner = fit_assigner(some, fit_reranker(some))
    return Matching(
        same_item_cosine=float(np.quantile(right, 0.05)) if len(right) else 1.0,
        grouping=choose_rule(unit, photos.labels, assigner.reranker if assigner else None),
        assigner=assigner,
    )
