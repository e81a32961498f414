"""Scores and pictures for a matching model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import bdtr
from torch.nn.functional import normalize

from pipeline_alex.files import write_csv
from pipeline_alex.images.pictures import Tile
from pipeline_alex.matching.assignment import MIN_CALIBRATED_ITEMS, Assigner
from pipeline_alex.matching.assignment_scores import AssignmentScores
from pipeline_alex.matching.calibration import MatchCalibration
from pipeline_alex.matching.drift import write_expected
from pipeline_alex.matching.episodes import HeldOut, LabelledCatalogue
from pipeline_alex.matching.grouping import pairwise_scores
from pipeline_alex.matching.reframing import rank_reframed
from pipeline_alex.matching.reranking import reranked_hits
from pipeline_alex.metrics.arrays import Doubles, Integers
from pipeline_alex.metrics.intervals import score_interval
from pipeline_alex.metrics.retrieval import Retrieval, one_of_n, retrieve
from pipeline_alex.tasks.match.held_out import MAX_SPLIT_PHOTOS, ChangedCopies, ProjectCatalogue
from pipeline_alex.tasks.match.search import (
    LEAD,
    MOST_QUERIES,
    CatalogueHits,
    cap_photos_per_item,
    photos_of,
    queries_and_gallery,
    search_catalogue,
    search_split,
)
from pipeline_alex.tasks.outputs import Outputs, tile
from pipeline_alex.tasks.parts import Cases, Results, Scores, SplitFeatures

_RERANKED, _AMONG_FIVE = "reranked_recall_at_1", "catalogue_recall_at_5"


def _prefixed(searches: dict[str, Retrieval]) -> Scores:
    return {p + name: v for p, found in searches.items() for name, v in found.scores().items()}


def _keeping_first(parts: Iterable[Outputs], kept: list[Outputs]) -> Iterator[Outputs]:
    """Passes them on, and keeps each split's first photos, so that one pass serves two searches."""
    for part in parts:
        count = int(np.searchsorted(part.rows, MAX_SPLIT_PHOTOS))
        kept.append(replace(part, rows=part.rows[:count], values=part.values[:count].clone()))
        yield part


def _changed_hits(
    assigner: Assigner, catalogue: LabelledCatalogue, copies: ChangedCopies
) -> dict[str, Doubles]:
    """Whether `assign` puts the right item first, for photos as they are and for their copies."""
    rankings = {
        "unchanged_top1": assigner.rank(copies.index, catalogue.photos[copies.rows]),
        "changed_top1": rank_reframed(assigner, copies.index, copies.queries)[1],
    }
    labels = catalogue.labels[copies.rows]
    return {
        name: (copies.index_labels[ranking.photos[:, 0]] == labels) * 1.0
        for name, ranking in rankings.items()
    }


class MatchEvaluator:
    lead, lead_word, val_score_title = LEAD, "right", "MAP@R"
    min_calibrated_items, max_queries = MIN_CALIBRATED_ITEMS, MOST_QUERIES

    def __init__(self, results: Results) -> None:
        self.outputs = {split: cap_photos_per_item(o) for split, o in results.outputs.items()}
        self.names, self.config = results.names, results.config
        self.calibration = MatchCalibration.from_stored(results.calibration, "the model")
        self.found = {split: search_split(outputs) for split, outputs in self.outputs.items()}
        held_out = {split: self.outputs[split] for split in ("val", "test")}
        parts: list[Outputs] = []
        self.catalogue = search_catalogue(held_out, _keeping_first(results.everything(), parts))
        self._reranked, self.assignment_scores = {}, {}
        self.changed_hits: dict[str, Doubles] = {}
        if assigner := self.calibration.assigner:
            project = ProjectCatalogue.of(parts)
            for split, outputs in held_out.items():
                self._reranked[split] = reranked_hits(photos_of(outputs), assigner.reranker)
                queries = HeldOut(project.catalogue, project.rows_of(outputs.split))
                self.assignment_scores[split] = AssignmentScores.of(assigner, queries)
            if assigner.calibrated_items >= MIN_CALIBRATED_ITEMS:
                rows = project.rows_of(held_out["test"].split)
                if copies := ChangedCopies.of(project, rows, results.model, self.config.train):
                    self.changed_hits = _changed_hits(assigner, project.catalogue, copies)
                    self._changed_items = project.catalogue.labels[copies.rows]
        self.directed = self.outputs["test"].split.directed
        self._prefix = "query_to_gallery_" if self.directed else ""
        self.headline = f"{self._prefix}recall_at_1"
        variants = self.outputs["test"].variants
        self.has_variants = len(np.unique(variants)) < len(variants)
        self.main = {LEAD: "Right product first", _AMONG_FIVE: "Among the first five"}
        self.columns = {
            LEAD: "Recall@1, whole catalogue",
            _AMONG_FIVE: "Recall@5, whole catalogue",
            self.headline: "Recall@1, own split",
            f"{self._prefix}map_at_r": "MAP@R, own split",
        } | ({_RERANKED: "Recall@1, own split, re-ranked"} if self._reranked else {})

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
        if split == "test" and self.changed_hits:
            scores["changed_queries"] = len(self._changed_items)
            scores |= {name: float(hits.mean()) for name, hits in self.changed_hits.items()}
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
        for name, values in self.changed_hits.items():
            intervals[name] = score_interval(values, self._changed_items, resamples)
        return intervals

    def change_effect(self) -> tuple[int, int, bool]:
        """The photos that changes lost and won, and whether McNemar's test rules out luck."""
        gains = self.changed_hits["changed_top1"] - self.changed_hits["unchanged_top1"]
        lost, won = int((gains < 0).sum()), int((gains > 0).sum())
        return lost, won, bool(2 * bdtr(min(lost, won), lost + won, 0.5) < 0.05)

    def cases(self) -> Cases:
        test, hits = self.outputs["test"], self.catalogue["test"]
        values = hits.per_query()[self.lead]
        return Cases(test.rows[hits.queries], values, test.labels[hits.queries])

    def chance(self) -> Scores:
        chances = self.catalogue["test"].chance
        return {LEAD: float(chances.mean()) if len(chances) else 0.0} | {
            f"{prefix}recall_at_1": float(np.mean(found.answers / found.candidates))
            if len(found.queries)
            else 0.0
            for prefix, found in self._searches(self.outputs["test"], self.found["test"]).items()
        }

    def baseline(self, features: SplitFeatures, sample_size: int) -> Scores:
        """By cosine, about the mean. A catalogue that is too large to sample whole is left out."""
        split = self.outputs["test"].split
        whole = Outputs.of(split, features(split, sample_size))
        centre = whole.values.mean(dim=0)
        test = cap_photos_per_item(whole := replace(whole, values=whole.values - centre))
        scores = _prefixed(self._searches(test, search_split(test))) | {"images": len(test.rows)}
        splits = dict.fromkeys(outputs.split for outputs in self.outputs.values())
        if max(map(len, splits)) > sample_size:
            return scores
        parts = (
            whole if each is split else Outputs.of(each, features(each, sample_size) - centre)
            for each in splits
        )
        return scores | search_catalogue({"test": test}, parts)["test"].scores()

    def sentence(self) -> str:
        hits = self.catalogue["test"]
        found = "the right product" if self.directed else "another photo of the same product"
        found = "the same product in another colour" if self.has_variants else found
        score = hits.scores()[LEAD]
        return f"The model finds {found} for {score:.1%} of {len(hits.queries):,} test photos"

    def collapse(self) -> str | None:
        if normalize(self.outputs["test"].values).mean(dim=0).norm() < 0.999:
            return None
        return "The embeddings have collapsed: all point the same way."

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
        if filing := self.assignment_scores.get("test"):
            write_expected(folder, filing.expected_shares())

    def mistakes(self) -> Integers:
        hits = self.catalogue["test"]
        order = np.argsort(-hits.nearest.cosines[:, 0], kind="stable")
        return self.outputs["test"].rows[hits.queries[order[hits.first_hit[order] > 0]]]

    def pictured(self, row: int) -> list[Tile]:
        """The query, what was found first, and the nearest right answer."""
        test, hits = self.outputs["test"], self.catalogue["test"]
        query = test.place_of(row)
        first = hits.nearest[np.flatnonzero(hits.queries == query)]
        split, other = hits.photos[first.rows[0, 0]]
        name, wrong = self.names[test.labels[query]], self.names[split.labels[other]]
        tiles = [
            tile(test.split, row, name, "query"),
            tile(split, other, f"✗ {wrong}, {first.cosines[0, 0]:.2f}", "wrong"),
        ]
        is_answer = (test.labels == test.labels[query]) & (test.variants != test.variants[query])
        if len(answers := np.flatnonzero(is_answer & queries_and_gallery(test)[1])):
            cosines = normalize(test.values[answers]) @ normalize(test.values[query], dim=0)
            best = test.rows[answers[int(cosines.argmax())]]
            tiles.append(tile(test.split, best, f"✓ {name}, {cosines.max():.2f}", "right"))
        return tiles
