"""Scores, tables and pictures for a tagger."""

from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from itertools import chain, compress, repeat
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from pipeline_alex.files import write_csv
from pipeline_alex.images.pictures import Tile
from pipeline_alex.metrics.arrays import Floats, Integers
from pipeline_alex.tasks.outputs import Outputs, tile
from pipeline_alex.tasks.parts import Cases, Results, Scores, SplitFeatures
from pipeline_alex.tasks.tag.calibration import TagCalibration
from pipeline_alex.tasks.tag.columns import NO, UNKNOWN, YES, Labels, Truth, all_tags, with_places
from pipeline_alex.tasks.tag.data import FEW_IMAGES
from pipeline_alex.tasks.tag.scores import (
    EXACT_MATCH,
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
    images: int  # that have a value
    wrong: int  # of those
    accuracy: str | None  # the name of that score, in an exclusive column
    mean_average_precision: float | None
    by_chance: float | None  # its accuracy if it has one, and otherwise the former


class TagEvaluator:
    lead, headline, val_score_title = IMAGE_F1, MAP, "score, the mean of the columns"
    lead_word = "F1"
    few_images, few_products = FEW_IMAGES, _FEW_PRODUCTS

    def __init__(self, results: Results) -> None:
        self.outputs, self.settings = results.outputs, results.config.evaluate
        self.calibration = TagCalibration.from_stored(results.calibration, "the model")
        self.main = {EXACT_MATCH: "All tags right", IMAGE_F1: "F1 per photo"}
        self.columns = self.main | {MICRO_F1: "Micro F1", MACRO_F1: "Macro F1", MAP: "mAP"}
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
        return self._predictions(np.tile(_shares(truth), (len(test.rows), 1)), test)

    def baseline(self, features: SplitFeatures, sample_size: int) -> Scores:
        """By the cosine with each tag's mean. A tag is given as often as train has it."""
        train_split, test_split = self.outputs["train"].split, self.outputs["test"].split
        test = Outputs.of(test_split, features(test_split, sample_size))
        train = features(train_split, min(self.settings.train_images, sample_size))
        truth = self.labels.truth(train_split.labels[: len(train)])
        centre = train.mean(dim=0)
        means = normalize(torch.from_numpy(truth == YES).T.float() @ (train - centre))
        found = self._predictions((normalize(test.values - centre) @ means.T).numpy(), test)
        ranks = (-found.values).argsort(axis=0).argsort(axis=0)
        is_given = ranks < np.round(_shares(truth) * len(ranks))
        predicted = np.where(self._is_exclusive, found.predicted, is_given)
        return replace(found, predicted=predicted).scores() | {"images": len(test.rows)}

    @property
    def _is_exclusive(self) -> list[bool]:
        return [column.exclusive for column in self.calibration.columns for _ in column.tags]

    def sentence(self) -> str:
        f1 = self.cases().values
        return (
            f"The model gets all the tags right for {(f1 == 1).sum():,} of {len(f1):,} test "
            f"photos, or {np.mean(f1 == 1):.1%}"
        )

    def collapse(self) -> str | None:
        test = self.predictions["test"]
        if (test.predicted != test.predicted[0]).any() or (test.truth == test.truth[0]).all():
            return None
        return "The model has collapsed: it gives every image the same tags."

    @cached_property
    def column_rows(self) -> list[ColumnRow]:
        test, rows = self.predictions["test"], []
        is_wrong = np.logical_or(*test.cells()[1:])
        for column, place in with_places(test.columns):
            truth = test.truth[:, place]
            precision = mean_of_known(average_precisions(test.values[:, place], truth)[0])
            rows.append(
                ColumnRow(
                    column.title,
                    int((truth != UNKNOWN).any(axis=1).sum()),
                    int(is_wrong[:, place].any(axis=1).sum()),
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
        exclusive = self._is_exclusive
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

    def worst_first(self) -> list[TagRow]:
        return sorted(self.tag_rows("test"), key=lambda r: (not r.enough, r.f1 or 0, -r.images))

    def write_tables(self, folder: Path) -> None:
        rows = ((split, *astuple(row)) for split in self.outputs for row in self.tag_rows(split))
        write_csv(folder / "tags.csv", ("split", *(field.name for field in fields(TagRow))), rows)
        cases = ("tag", "tag"), ("no tag", "tag"), ("tag", "no tag")  # which dvc.yaml plots
        counts = (int(cells.sum()) for cells in self.predictions["test"].cells())
        write_csv(
            folder / "confusion.csv", ("actual", "predicted"), chain(*map(repeat, cases, counts))
        )

    def mistakes(self) -> Integers:
        cases = self.cases()
        return cases.rows[np.argsort(cases.values, kind="stable")[: (cases.values < 1).sum()]]

    def pictured(self, row: int) -> list[Tile]:
        """A line for each column that is wrong."""
        test, lines = self.predictions["test"], []
        image = self.outputs["test"].place_of(row)
        given, truth = test.predicted[image], test.truth[image]
        for column, place in with_places(test.columns):
            wrong = ", ".join(compress(column.values, (given & (truth == NO))[place]))
            missed = ", ".join(compress(column.values, (~given & (truth == YES))[place]))
            if wrong and missed:
                lines.append(f"{column.title}: said {wrong}; should be {missed}")
            elif wrong or missed:
                lines.append(
                    f"{column.title}: {'wrongly gave' if wrong else 'missed'} {wrong or missed}"
                )
        return [tile(self.outputs["test"].split, row, "\n".join(lines))]


def _shares(truth: Truth) -> Floats:
    """Of the images whose cell is known, those that have each tag."""
    known = np.maximum(1, (truth != UNKNOWN).sum(axis=0))
    return np.asarray((truth == YES).sum(axis=0) / known, np.float32)


def _figure(value: float) -> float | None:
    return None if np.isnan(value) else value
