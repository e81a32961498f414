"""Scores, tables and pictures for a classifier."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.files import write_csv
from pipeline_alex.images.pictures import Tile
from pipeline_alex.linear.within_class import class_means
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.metrics.classification import class_scores, per_image
from pipeline_alex.metrics.intervals import score_interval
from pipeline_alex.tasks.classify.predictor import ClassifyPredictor
from pipeline_alex.tasks.outputs import Outputs, tile
from pipeline_alex.tasks.parts import Cases, Results, Scores, SplitFeatures

_MATRIX_CLASSES = 20  # past this, the matrix shows the classes that are confused most
_CLASS_ROWS = 1000
_CLASSES_FOR_TOP5 = 20  # with fewer, five guesses cover too many of them


@dataclass(frozen=True)
class MatrixRow:
    name: str
    cells: list[int]
    images: int


@dataclass(frozen=True)
class Matrix:
    rows: list[MatrixRow]
    classes: int

    @property
    def partial(self) -> bool:
        return len(self.rows) < self.classes


class ClassifyEvaluator:
    lead, headline, val_score_title = "top1", "top1", "top-1"
    lead_word = "right"

    def __init__(self, results: Results) -> None:
        self.outputs, self.names = results.outputs, results.names
        self.settings = results.config.evaluate
        self.main, self.columns = {"top1": "Right"}, {"top1": "Top-1"}
        if len(self.names) >= _CLASSES_FOR_TOP5:
            self.main["top5"], self.columns["top5"] = "Among its first five", "Top-5"
        self.temperature = ClassifyPredictor(results.calibration).temperature
        self.predicted = {
            split: o.values.argmax(dim=1).numpy() for split, o in self.outputs.items()
        }

    def scores(self, split: str) -> Scores:
        outputs = self.outputs[split]
        scores = class_scores(outputs.values / self.temperature, outputs.labels)
        return scores | {"images": len(outputs.rows)}

    def intervals(self) -> dict[str, tuple[float, float]]:
        test = self.outputs["test"]
        values = per_image(test.values, test.labels)
        return {
            k: score_interval(values[k], test.groups, self.settings.resamples)
            for k in ("top1", "top5")
        }

    def cases(self) -> Cases:
        test = self.outputs["test"]
        return Cases(test.rows, (self.predicted["test"] == test.labels) * 1.0, test.groups)

    def chance(self) -> Scores:
        """Always naming the commonest test class, which no other constant answer beats."""
        labels = self.outputs["test"].labels
        return {"top1": float(np.bincount(labels).max() / len(labels))}

    def baseline(self, features: SplitFeatures, sample_size: int) -> Scores:
        """By the nearest class mean."""
        train_split, test_split = self.outputs["train"].split, self.outputs["test"].split
        test = Outputs.of(test_split, features(test_split, sample_size))
        train = features(train_split, min(self.settings.train_images, sample_size))
        labels, centre = torch.from_numpy(train_split.labels[: len(train)]), train.mean(dim=0)
        means = normalize(class_means(train - centre, labels, len(self.names)))
        scores = class_scores((test.values - centre) @ means.T, test.labels)
        return {"top1": scores["top1"], "top5": scores["top5"], "images": len(test.rows)}

    def sentence(self) -> str:
        score, photos = self.cases().values.mean(), len(self.predicted["test"])
        return f"The model names the right class for {score:.1%} of {photos:,} test photos"

    def collapse(self) -> str | None:
        if len(set(self.predicted["test"])) > 1 or len(set(self.outputs["test"].labels)) == 1:
            return None
        return "The model has collapsed: it gives every image the same class."

    def _pairs(self, split: str) -> Counter[tuple[int, int]]:
        return Counter(
            zip(self.outputs[split].labels.tolist(), self.predicted[split].tolist(), strict=True)
        )

    def _per_class(self, split: str) -> list[tuple[str, int, float | None, float | None]]:
        """Name, images, precision and recall."""
        labels, predicted = self.outputs[split].labels, self.predicted[split]
        true, named, right = (
            np.bincount(values, minlength=len(self.names)).tolist()
            for values in (labels, predicted, labels[labels == predicted])
        )
        return [
            (name, images, hits / said if said else None, hits / images if images else None)
            for name, images, said, hits in zip(self.names, true, named, right, strict=True)
        ]

    def write_tables(self, folder: Path) -> None:
        names = self.names
        rows = ((names[a], names[b]) for a, b in self._pairs("test").elements())
        write_csv(folder / "confusion.csv", ("actual", "predicted"), rows)
        write_csv(
            folder / "confusion_counts.csv",
            ("split", "actual", "predicted", "images"),
            (
                (split, names[a], names[b], count)
                for split in self.outputs
                for (a, b), count in sorted(self._pairs(split).items())
            ),
        )
        write_csv(
            folder / "classes.csv",
            ("split", "class", "images", "precision", "recall"),
            ((split, *row) for split in self.outputs for row in self._per_class(split)),
        )

    def worst_classes(self) -> list[tuple[str, int, float | None, float | None]]:
        present = [row for row in self._per_class("test") if row[1]]
        return sorted(present, key=lambda row: row[3] or 0)[:_CLASS_ROWS]

    def matrix(self) -> Matrix:
        pairs, shown = self._pairs("test"), list(range(len(self.names)))
        if len(shown) > _MATRIX_CLASSES:
            confused = [
                number for pair, _ in pairs.most_common() if pair[0] != pair[1] for number in pair
            ]
            shown = list(dict.fromkeys(confused + shown))[:_MATRIX_CLASSES]
        per_class = self._per_class("test")
        rows = [
            MatrixRow(self.names[actual], [pairs[actual, n] for n in shown], per_class[actual][1])
            for actual in shown
        ]
        return Matrix(rows, len(self.names))

    def confusions(self) -> list[tuple[str, str, int]]:
        """The label, the wrong answer and how often, the commonest first."""
        pairs = self._pairs("test").most_common()
        return [(self.names[a], self.names[b], count) for (a, b), count in pairs if a != b]

    def _confidences(self, places: Integers) -> Tensor:
        return (self.outputs["test"].values[places] / self.temperature).softmax(dim=1).amax(dim=1)

    def mistakes(self) -> Integers:
        test = self.outputs["test"]
        wrong = np.flatnonzero(self.predicted["test"] != test.labels)
        return test.rows[wrong[np.argsort(-self._confidences(wrong).numpy(), kind="stable")]]

    def pictured(self, row: int) -> list[Tile]:
        test = self.outputs["test"]
        place = test.place_of(row)
        answer, sure = self.predicted["test"][place], self._confidences(np.array([place])).item()
        label = self.names[test.split.labels[row]]
        return [tile(test.split, row, f"✗ {self.names[answer]}, {sure:.0%} sure\nLabel: {label}")]
