"""Scores, tables and pictures for a tagger."""

from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from pipeline_alex.files import write_csv
from pipeline_alex.images.pictures import Gallery
from pipeline_alex.metrics.arrays import Floats
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import Cases, Results, Scores, SplitFeatures
from pipeline_alex.tasks.tag.calibration import TagCalibration
from pipeline_alex.tasks.tag.columns import NO, UNKNOWN, YES, Labels, all_tags, with_places
from pipeline_alex.tasks.tag.data import FEW_IMAGES
from pipeline_alex.tasks.tag.scores import (
    IMAGE_F1,
    MACRO_F1,
    MAP,
    MICRO_F1,
    TagPredictions,
    accuracy_name,
    average_precisions,
    column_score,
    mean_of_known,
)

_FEW_PRODUCTS = 3
_TILES_PER_ROW, _WORST_TAGS = 6, 6


@dataclass(frozen=True)
class TagRow:
    tag: str
    images: int
    products: int
    threshold: float | None  # none in an exclusive column
    precision: float | None
    recall: float | None
    f1: float | None
    average_precision: float | None
    enough: bool  # examples to trust these figures


@dataclass(frozen=True)
class ColumnRow:
    title: str
    tags: int
    images: int  # that have a value
    accuracy: str | None  # the name of that score, in an exclusive column
    mean_average_precision: float | None
    by_chance: float | None  # its accuracy if it has one, and otherwise the former


class TagEvaluator:
    lead, headline, val_score_title = IMAGE_F1, MAP, "score, the mean of the columns"
    columns: tuple[tuple[str, str], ...] = (
        (IMAGE_F1, "F1 per image"),
        (MICRO_F1, "Micro F1"),
        (MACRO_F1, "Macro F1"),
        (MAP, "mAP"),
    )
    few_images, few_products = FEW_IMAGES, _FEW_PRODUCTS

    def __init__(self, results: Results) -> None:
        self.outputs, self.settings = results.outputs, results.config.evaluate
        self.calibration = TagCalibration.from_stored(results.calibration, "the model")
        self.tags = all_tags(self.calibration.columns)
        self.labels = Labels(self.calibration.columns, results.names)
        self.predictions = {split: self._of_model(found) for split, found in self.outputs.items()}

    def _of_model(self, found: Outputs) -> TagPredictions:
        values = self.calibration.probabilities(found.values).numpy()
        return replace(
            self._predictions(values, found), predicted=self.calibration.applying(values)
        )

    def _predictions(self, values: Floats, found: Outputs) -> TagPredictions:
        """With an answer in every column, as the baselines give."""
        predicted, truth = self.calibration.likeliest(values), self.labels.truth(found.labels)
        return TagPredictions(self.calibration.columns, values, predicted, truth)

    def scores(self, split: str) -> Scores:
        return self.predictions[split].scores() | {"images": len(self.outputs[split].rows)}

    def intervals(self) -> dict[str, tuple[float, float]]:
        return self.predictions["test"].intervals(
            self.outputs["test"].groups, self.settings.resamples
        )

    def cases(self) -> Cases:
        test, values = self.outputs["test"], self.predictions["test"].per_image()[IMAGE_F1]
        known = ~np.isnan(values)
        return Cases(test.rows[known], values[known], test.groups[known])

    def chance(self) -> Scores:
        return self._by_chance.scores()

    @cached_property
    def _by_chance(self) -> TagPredictions:
        """Every image gets each tag's share of the test images, which no constant answer beats."""
        truth, test = self.predictions["test"].truth, self.outputs["test"]
        shares = (truth == YES).sum(axis=0) / np.maximum(1, (truth != UNKNOWN).sum(axis=0))
        return self._predictions(np.tile(shares.astype(np.float32), (len(test.rows), 1)), test)

    def baseline(self, features: SplitFeatures, sample_size: int) -> Scores:
        """By the cosine with each tag's mean. That has no threshold, and so no F1."""
        train_split, test_split = self.outputs["train"].split, self.outputs["test"].split
        test = Outputs.of(test_split, features(test_split, sample_size))
        train = features(train_split, min(self.settings.train_images, sample_size))
        has = torch.from_numpy(self.labels.truth(train_split.labels[: len(train)]) == YES)
        centre = train.mean(dim=0)
        means = normalize(has.T.float() @ (train - centre))
        scores = self._predictions(
            (normalize(test.values - centre) @ means.T).numpy(), test
        ).scores()
        ranked = {k: v for k, v in scores.items() if k not in (IMAGE_F1, MICRO_F1, MACRO_F1)}
        return ranked | {"images": len(test.rows)}

    def sentence(self, score: str) -> str:
        images = len(self.outputs["test"].rows)
        return f"The model's tags agree with those of {images:,} test images at an F1 of {score}"

    def collapse(self) -> str | None:
        test = self.predictions["test"]
        if (test.predicted != test.predicted[0]).any() or (test.truth == test.truth[0]).all():
            return None
        return "The model has collapsed: it gives every image the same tags. Change train.lr."

    @cached_property
    def column_rows(self) -> list[ColumnRow]:
        test, rows = self.predictions["test"], []
        for column, place in with_places(test.columns):
            truth = test.truth[:, place]
            precision = mean_of_known(average_precisions(test.values[:, place], truth)[0])
            rows.append(
                ColumnRow(
                    column.title,
                    len(column.tags),
                    int((truth != UNKNOWN).any(axis=1).sum()),
                    accuracy_name(column) if column.exclusive else None,
                    _figure(float(precision)),
                    _figure(column_score(column, self._by_chance.values[:, place], truth)),
                )
            )
        return rows

    @cached_property
    def unlearnt_columns(self) -> list[str]:
        """The columns whose answers are no better than chance."""
        test = self.predictions["test"]
        return [
            row.title
            for row, (column, place) in zip(
                self.column_rows, with_places(test.columns), strict=True
            )
            if row.by_chance is not None
            and column_score(column, test.values[:, place], test.truth[:, place])
            <= row.by_chance
            < 1
        ]

    def tag_rows(self, split: str) -> list[TagRow]:
        predictions, groups, rows = self.predictions[split], self.outputs[split].groups, []
        exclusive = [column.exclusive for column in predictions.columns for _ in column.tags]
        precisions = average_precisions(predictions.values, predictions.truth)[0].tolist()
        counts = zip(*(cells.sum(axis=0).tolist() for cells in predictions.cells()), strict=True)
        for tag, (hits, wrong, missed) in enumerate(counts):
            images, products = (
                hits + missed,
                len(np.unique(groups[predictions.truth[:, tag] == YES])),
            )
            rows.append(
                TagRow(
                    self.tags[tag],
                    images,
                    products,
                    None if exclusive[tag] else self.calibration.threshold[tag],
                    hits / (hits + wrong) if hits + wrong else None,
                    hits / images if images else None,
                    2 * hits / (hits + wrong + images) if images else None,
                    _figure(precisions[tag]),
                    images >= FEW_IMAGES and products >= _FEW_PRODUCTS,
                )
            )
        return rows

    @cached_property
    def worst_first(self) -> list[TagRow]:
        return sorted(self.tag_rows("test"), key=lambda row: (row.f1 or 0, -row.images))

    def write_tables(self, folder: Path) -> None:
        rows = ((split, *astuple(row)) for split in self.outputs for row in self.tag_rows(split))
        write_csv(folder / "tags.csv", ("split", *(field.name for field in fields(TagRow))), rows)
        cases = ("tag", "tag"), ("no tag", "tag"), ("tag", "no tag")  # which dvc.yaml plots
        counts = (int(cells.sum()) for cells in self.predictions["test"].cells())
        write_csv(
            folder / "confusion.csv", ("actual", "predicted"), chain(*map(repeat, cases, counts))
        )

    def results(self) -> list[Gallery]:
        failing = [row for row in self.worst_first if row.images and row.f1 != 1]
        # Pictures teach least where examples are few, or where they do not show the tag at all.
        unlearnt_columns = {
            t for c in self.calibration.columns if c.title in self.unlearnt_columns for t in c.tags
        }
        worst = sorted(failing, key=lambda row: (row.tag in unlearnt_columns, not row.enough))
        return [self._mistakes(row) for row in worst[: min(_WORST_TAGS, self.settings.examples)]]

    def _mistakes(self, row: TagRow) -> Gallery:
        test, tag = self.predictions["test"], self.tags.index(row.tag)
        values, predicted, truth = test.values[:, tag], test.predicted[:, tag], test.truth[:, tag]
        order = np.argsort(values, kind="stable")
        missed = self._one_per_product("test", order[(~predicted & (truth == YES))[order]])
        wrong = self._one_per_product("test", order[(predicted & (truth == NO))[order]][::-1])
        missed = missed[: max(_TILES_PER_ROW // 2, _TILES_PER_ROW - len(wrong))]
        cases = [(image, "missed") for image in missed] + [(i, "wrongly given") for i in wrong]
        tiles = [
            self.outputs["test"].tile(image, f"{fault}, {values[image]:.0%}", "wrong")
            for image, fault in cases[:_TILES_PER_ROW]
        ]
        few = "" if row.enough else " That is too few to trust."
        text = f"Its surest mistakes. F1 is {row.f1:.0%}, on {row.images:,} test images.{few}"
        return Gallery(f"Among the worst tags: {row.tag}", text, [tiles])

    def _one_per_product(self, split: str, images: np.ndarray) -> list[int]:
        first = np.unique(self.outputs[split].groups[images], return_index=True)[1]
        return images[np.sort(first)].tolist()


def _figure(value: float) -> float | None:
    return None if np.isnan(value) else value
