"""Scores and pictures for a matching model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch.nn.functional import normalize

from pipeline_alex.files import write_csv
from pipeline_alex.images.pictures import Gallery, Tile
from pipeline_alex.matching.assignment import MIN_CALIBRATED_ITEMS, Assigner
from pipeline_alex.matching.assignment_scores import AssignmentScores
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.matching.episodes import HeldOut, LabelledCatalogue
from pipeline_alex.matching.grouping import pairwise_scores
from pipeline_alex.matching.reframing import rank_reframed
from pipeline_alex.matching.reranking import reranked_hits
from pipeline_alex.metrics.intervals import score_interval
from pipeline_alex.metrics.retrieval import Retrieval, one_of_n, retrieve
from pipeline_alex.tasks.match.held_out import MAX_SPLIT_PHOTOS, ChangedCopies, ProjectCatalogue
from pipeline_alex.tasks.match.search import (
    LEAD,
    CatalogueHits,
    cap_photos_per_item,
    photos_of,
    search_catalogue,
    search_split,
)
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import Cases, Results, Scores, SplitFeatures

_NEAREST_SHOWN = 5
_RERANKED = "reranked_recall_at_1"


def _prefixed(searches: dict[str, Retrieval]) -> Scores:
    return {p + name: v for p, found in searches.items() for name, v in found.scores().items()}


def _keeping_first(parts: Iterable[Outputs], kept: list[Outputs]) -> Iterator[Outputs]:
    """Passes them on, and keeps each split's first photos, so that one pass serves two searches."""
    for part in parts:
        count = int(np.searchsorted(part.rows, MAX_SPLIT_PHOTOS))
        kept.append(replace(part, rows=part.rows[:count], values=part.values[:count].clone()))
        yield part


def _changed_scores(
    assigner: Assigner, catalogue: LabelledCatalogue, copies: ChangedCopies
) -> Scores:
    """How often `assign` puts the right item first, for photos as they are and for their copies."""
    rankings = {
        "unchanged_top1": assigner.rank(copies.index, catalogue.photos[copies.rows]),
        "changed_top1": rank_reframed(assigner, copies.index, copies.queries)[1],
    }
    labels = catalogue.labels[copies.rows]
    return {"changed_queries": len(labels)} | {
        name: float(np.mean(copies.index_labels[ranking.photos[:, 0]] == labels))
        for name, ranking in rankings.items()
    }


class MatchEvaluator:
    lead, val_score_title = LEAD, "MAP@R"
    min_calibrated_items = MIN_CALIBRATED_ITEMS

    def __init__(self, results: Results) -> None:
        self.outputs = {split: cap_photos_per_item(o) for split, o in results.outputs.items()}
        self.names, self.config = results.names, results.config
        self.calibration = MatchCalibration.from_stored(results.calibration, "the model")
        self.found = {split: search_split(outputs) for split, outputs in self.outputs.items()}
        held_out = {split: self.outputs[split] for split in ("val", "test")}
        parts: list[Outputs] = []
        self.catalogue = search_catalogue(held_out, _keeping_first(results.everything(), parts))
        self._reranked, self.assignment_scores = {}, {}
        self.changed_scores: Scores = {}
        if assigner := self.calibration.assigner:
            project = ProjectCatalogue.of(parts)
            for split, outputs in held_out.items():
                self._reranked[split] = reranked_hits(photos_of(outputs), assigner.reranker)
                queries = HeldOut(project.catalogue, project.rows_of(outputs.split))
                self.assignment_scores[split] = AssignmentScores.of(assigner, queries)
            if assigner.calibrated_items >= MIN_CALIBRATED_ITEMS:
                rows = project.rows_of(held_out["test"].split)
                if copies := ChangedCopies.of(project, rows, results.model, self.config.train):
                    self.changed_scores = _changed_scores(assigner, project.catalogue, copies)
        self.directed = self.outputs["test"].split.directed
        self._prefix = "query_to_gallery_" if self.directed else ""
        self.headline = f"{self._prefix}recall_at_1"
        reranked = [(_RERANKED, "Re-ranked")] if self._reranked else []
        self.columns: tuple[tuple[str, str], ...] = (
            (self.lead, "Recall@1, whole catalogue"),
            (self.headline, "Recall@1, own split"),
            *reranked,
            (f"{self._prefix}recall_at_5", "Recall@5"),
            (f"{self._prefix}map_at_r", "MAP@R"),
        )

    def _searches(self, outputs: Outputs, found: Retrieval) -> dict[str, Retrieval]:
        """By the prefix of their scores. The plain names are for each photo against all."""
        labelled = outputs.values, outputs.labels, outputs.variants
        if outputs.split.directed:
            return {"": retrieve(*labelled), "query_to_gallery_": found}
        roles = outputs.split.roles[outputs.rows]
        if {"A", "B"} <= set(roles):
            return {"": found, "a_to_b_": retrieve(*labelled, roles == "A", roles == "B")}
        return {"": found, self._prefix: found}

    def scores(self, split: str) -> Scores:
        outputs, train = self.outputs[split], self.config.train
        searches = self._searches(outputs, self.found[split])
        labelled = outputs.values, outputs.labels, outputs.variants
        groups = self.calibration.groups(photos_of(outputs).embeddings)
        scores = _prefixed(searches) | {
            "images": len(outputs.rows),
            "queries": len(searches[""].queries),
            "one_of_n_error": one_of_n(*labelled, train.negatives, train.temperature)[0],
        }
        scores |= {f"group_{k}": v for k, v in pairwise_scores(groups, outputs.labels).items()}
        if split == "test":
            scores |= self.changed_scores
        if split in self._reranked:
            hits = self._reranked[split][1]
            scores[_RERANKED] = float(hits.mean()) if len(hits) else 0.0
        if assignment := self.assignment_scores.get(split):
            scores |= assignment.scores()
        return scores | (self.catalogue[split].scores() if split in self.catalogue else {})

    def intervals(self) -> dict[str, tuple[float, float]]:
        test, resamples = self.outputs["test"], self.config.evaluate.resamples
        searches: list[tuple[str, Retrieval | CatalogueHits]] = [("", self.catalogue["test"])]
        searches += self._searches(test, self.found["test"]).items()
        intervals = {
            prefix + name: score_interval(values, test.labels[found.queries], resamples)
            for prefix, found in searches
            for name, values in found.per_query().items()
        }
        if self._reranked:
            queries, hits = self._reranked["test"]
            intervals[_RERANKED] = score_interval(hits, test.labels[queries], resamples)
        return intervals

    def cases(self) -> Cases:
        test, hits = self.outputs["test"], self.catalogue["test"]
        values = hits.per_query()[self.lead]
        return Cases(test.rows[hits.queries], values, test.labels[hits.queries])

    def chance(self) -> Scores:
        return {
            f"{prefix}recall_at_1": float(np.mean(found.answers / found.candidates))
            if len(found.queries)
            else 0.0
            for prefix, found in self._searches(self.outputs["test"], self.found["test"]).items()
        }

    def baseline(self, features: SplitFeatures, sample_size: int) -> Scores:
        """By cosine, about the mean."""
        split = self.outputs["test"].split
        test = cap_photos_per_item(Outputs.of(split, features(split, sample_size)))
        test = replace(test, values=test.values - test.values.mean(dim=0))
        return _prefixed(self._searches(test, search_split(test))) | {"images": len(test.rows)}

    def sentence(self, score: str) -> str:
        hits = self.catalogue["test"]
        asking, searched = ("queries", "gallery") if self.directed else ("photos", "catalogue")
        return (
            f"For {score} of {len(hits.queries):,} test {asking}, the nearest of the {searched}'s "
            f"{hits.images:,} photos shows the same item"
        )

    def collapse(self) -> str | None:
        if normalize(self.outputs["test"].values).mean(dim=0).norm() < 0.999:
            return None
        return "The embeddings have collapsed: all point the same way. Lower train.lr."

    def write_tables(self, folder: Path) -> None:
        """Was each query's nearest photo its own item, and would `search` call it close?"""
        found, words = self.found["test"], ("other item", "same item")
        close = (found.cosines[:, 0] >= self.calibration.same_item_cosine).tolist()
        rows = zip((found.first_hit == 0).tolist(), close, strict=True)
        write_csv(
            folder / "confusion.csv",
            ("actual", "predicted"),
            ((words[a], words[b]) for a, b in rows),
        )

    def results(self) -> list[Gallery]:
        test, found, count = self.outputs["test"], self.found["test"], self.config.evaluate.examples
        order = np.lexsort((-found.cosines[:, 0], found.precision))
        # One photo for each item, so that a single bad item does not fill the page.
        order = order[np.sort(np.unique(test.labels[found.queries[order]], return_index=True)[1])]
        rest = order[count:]
        spread = rest[np.linspace(0, len(rest) - 1, min(len(rest), (count + 1) // 2)).astype(int)]
        how = "A test photo, then its nearest within the test split, with their items and cosines."
        return [
            Gallery(title, text, [self._search_row(test, found, number) for number in numbers])
            for title, text, numbers in (
                ("The worst searches", how, order[:count]),
                ("Other searches", "Evenly spaced, from poor to the best.", spread),
            )
            if len(numbers)
        ]

    def _search_row(self, outputs: Outputs, found: Retrieval, number: int) -> list[Tile]:
        query, labels = found.queries[number], outputs.labels
        row = [outputs.tile(query, self.names[labels[query]], "query")]
        for other, cosine in zip(
            found.nearest[number, :_NEAREST_SHOWN], found.cosines[number], strict=False
        ):
            if np.isfinite(cosine):
                mark = "right" if labels[other] == labels[query] else "wrong"
                row.append(outputs.tile(other, f"{cosine:.2f} {self.names[labels[other]]}", mark))
        return row
