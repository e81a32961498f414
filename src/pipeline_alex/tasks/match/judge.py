"""Scores and pictures for a matching model."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from pipeline_alex.config.schema import Config
from pipeline_alex.files import write_csv
from pipeline_alex.images.pictures import Gallery, Tile
from pipeline_alex.records import Stored
from pipeline_alex.scoring.algebra import label_means
from pipeline_alex.scoring.grouping import find_groups, pairwise_scores
from pipeline_alex.scoring.intervals import score_interval
from pipeline_alex.scoring.outputs import Outputs
from pipeline_alex.scoring.retrieval import Retrieval, nearest_others, one_of_n, retrieve
from pipeline_alex.tasks.match.answers import MatchCalibration
from pipeline_alex.tasks.parts import Features, Scores

_NEAREST_SHOWN = 5


class MatchJudge:
    headline, val_score_title = "recall_at_1", "MAP@R"
    columns: tuple[tuple[str, str], ...] = (
        ("recall_at_1", "Recall@1"),
        ("recall_at_5", "Recall@5"),
        ("map_at_r", "MAP@R"),
    )

    def __init__(
        self,
        outputs: dict[str, Outputs],
        names: list[str],
        calibration: Stored,
        config: Config,
    ) -> None:
        self.outputs, self.names, self.config = outputs, names, config
        self.calibration = MatchCalibration.from_stored(calibration, "the model")
        self.found = {
            split: retrieve(o.values, o.labels, o.variants) for split, o in outputs.items()
        }

    def scores(self, split: str) -> Scores:
        outputs, found, train = self.outputs[split], self.found[split], self.config.train
        labelled = outputs.values, outputs.labels, outputs.variants
        groups = find_groups(outputs.values, self.calibration.grouping)
        scores = found.scores() | {
            "images": len(outputs.rows),
            "queries": len(found.queries),
            "one_of_n_error": one_of_n(*labelled, train.negatives, train.temperature)[0],
        }
        scores |= {f"group_{k}": v for k, v in pairwise_scores(groups, outputs.labels).items()}
        roles = outputs.split.roles[outputs.rows]
        if {"A", "B"} <= set(roles):
            across = retrieve(*labelled, roles == "A", roles == "B")
            scores |= {f"a_to_b_{name}": value for name, value in across.scores().items()}
        return scores

    def intervals(self) -> dict[str, tuple[float, float]]:
        found, resamples = self.found["test"], self.config.evaluate.resamples
        items = self.outputs["test"].labels[found.queries]
        return {k: score_interval(v, items, resamples) for k, v in found.per_query().items()}

    def chance(self) -> Scores:
        found = self.found["test"]
        return {
            "recall_at_1": float(np.mean(found.answers / found.candidates))
            if len(found.queries)
            else 0.0
        }

    def baseline(self, features: Features, sample_size: int) -> Scores:
        """By cosine, about the mean."""
        split = self.outputs["test"].split
        test = Outputs.of(split, features(split, sample_size))
        centred = test.values - test.values.mean(dim=0)
        return retrieve(centred, test.labels, test.variants).scores() | {"images": len(test.rows)}

    def sentence(self, score: str) -> str:
        queries = len(self.found["test"].queries)
        return (
            f"For {score} of {queries:,} test photos, the nearest other photo shows the same item"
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
        how = "A test photo, then its nearest, each with its item and cosine."
        return [
            Gallery(title, text, [self._search_row(test, found, number) for number in numbers])
            for title, text, numbers in (
                ("The worst searches", how, order[:count]),
                ("Other searches", "Evenly spaced, from poor to the best.", spread),
            )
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

    def suspects(self) -> list[Gallery]:
        twins, strays = [], []
        for split, outputs in self.outputs.items():
            twins += [(cosine, outputs, rows) for cosine, rows in self._twins(outputs)]
            strays += [
                (gap, outputs, rows) for gap, rows in self._strays(outputs, self.found[split])
            ]
        galleries = []
        for title, text, cases in (
            ("Items that may be one product", "Photos of one item, then of the other.", twins),
            (
                "Photos that may be misfiled",
                "The photo, one from its own item, then two from the item that it resembles.",
                strays,
            ),
        ):
            cases.sort(key=lambda case: -case[0])
            rows = [
                [outputs.tile(row, self.names[outputs.labels[row]]) for row in shown]
                for _, outputs, shown in cases[: self.config.evaluate.examples]
            ]
            galleries.append(Gallery(title, text, rows))
        return galleries

    def _twins(self, outputs: Outputs) -> list[tuple[float, list[int]]]:
        """Items whose centres are each other's nearest, and as close as a right answer is."""
        items, labels = np.unique(outputs.labels, return_inverse=True)
        if len(items) < 2:
            return []
        means = label_means(normalize(outputs.values), torch.from_numpy(labels), len(items))
        cosines, others = (found[:, 0].tolist() for found in nearest_others(normalize(means), 1))
        pairs = [
            (cosine, a, b)
            for a, (cosine, b) in enumerate(zip(cosines, others, strict=True))
            if a < b and others[b] == a and cosine >= self.calibration.same_item_cosine
        ]
        return [
            (cosine, [*np.flatnonzero(labels == a)[:3], *np.flatnonzero(labels == b)[:3]])
            for cosine, a, b in sorted(pairs, reverse=True)[: self.config.evaluate.examples]
        ]

    def _strays(self, outputs: Outputs, found: Retrieval) -> list[tuple[float, list[int]]]:
        """Photos whose two nearest share another item, and are far closer than its own."""
        if found.nearest.shape[1] < 2:
            return []
        labels, unit, cases = outputs.labels, normalize(outputs.values), []
        first, second = labels[found.nearest[:, :2]].T
        close = found.cosines[:, 1] >= self.calibration.same_item_cosine
        for number in np.flatnonzero((found.first_hit > 1) & (first == second) & close):
            query = found.queries[number]
            own = np.setdiff1d(np.flatnonzero(labels == labels[query]), [query])
            cosines = unit[own] @ unit[query]
            gap = float(found.cosines[number, 1] - cosines.max())
            cases.append((gap, [query, own[int(cosines.argmax())], *found.nearest[number, :2]]))
        return cases
