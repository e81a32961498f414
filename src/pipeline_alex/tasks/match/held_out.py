"""A project's splits as a catalogue, and held-out photos to file against it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.images.changes import changed
from pipeline_alex.images.decode import Pixels, to_pixels
from pipeline_alex.matching.assignment import MIN_CALIBRATED_ITEMS
from pipeline_alex.matching.episodes import HeldOut, LabelledCatalogue
from pipeline_alex.matching.item_index import ItemIndex
from pipeline_alex.matching.photos import Photos, appearance_of
from pipeline_alex.matching.reframing import Queries, reframed
from pipeline_alex.metrics.arrays import Integers, l2_normalised
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.tasks.match.fit import refit_projection
from pipeline_alex.tasks.match.search import queries_and_gallery
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import TrainedModel

MAX_SPLIT_PHOTOS = 10_000  # that a split gives to the catalogue
_FOLDS = 5
_ENOUGH_QUERIES = 1200  # photos, after which no further fold is fitted
# Changed copies. Each takes about three forward passes, so a small budget gets fewer.
_MIN_CHANGED = 40
_MAX_CHANGED = 200
_CHANGED_PER_TERAFLOP = 2


@dataclass(frozen=True)
class ProjectCatalogue:
    catalogue: LabelledCatalogue
    splits: list[Split]  # of each photo
    split_rows: Integers

    @classmethod
    def of(cls, parts: Iterable[Outputs]) -> "ProjectCatalogue":
        parts = [part for part in parts if len(part.rows)]
        splits = [part.split for part in parts for _ in part.rows]
        photos = [
            Photos(
                l2_normalised(part.values), appearance_of(list(map(part.split.image, part.rows)))
            )
            for part in parts
        ]
        labels = np.concatenate([part.labels for part in parts])
        # Each split numbers its own variants, so they are numbered again with their items.
        variants = np.stack([labels, np.concatenate([part.variants for part in parts])])
        catalogue = LabelledCatalogue(
            photos=Photos.joined(photos),
            labels=labels,
            variants=np.unique(variants, axis=1, return_inverse=True)[1].ravel(),
            is_gallery=np.concatenate([queries_and_gallery(part)[1] for part in parts]),
        )
        return cls(catalogue, splits, np.concatenate([part.rows for part in parts]))

    def rows_of(self, split: Split) -> Integers:
        return np.flatnonzero([each is split for each in self.splits])

    def image(self, row: int) -> Pixels:
        return self.splits[row].image(int(self.split_rows[row]))


@dataclass(frozen=True)
class ChangedCopies:
    """Of some held-out photos, with a catalogue that lacks those photos."""

    rows: Integers  # of the photos
    queries: Queries
    index: ItemIndex
    index_labels: Integers

    @classmethod
    def of(
        cls, project: ProjectCatalogue, rows: Integers, model: TrainedModel, settings: TrainSettings
    ) -> "ChangedCopies | None":
        """Each item gives one photo, and then each a second, but never the last that it has."""
        catalogue = project.catalogue
        count = _CHANGED_PER_TERAFLOP * (settings.budget or _MAX_CHANGED)
        has_answer = catalogue.query_kinds(is_changed=False)[rows].any(axis=1)
        rows = np.random.default_rng(0).permutation(rows[has_answer])
        left = np.bincount(catalogue.labels, catalogue.is_gallery)
        turns = np.zeros_like(left)
        taken: list[tuple[float, int, int]] = []
        for row, label in zip(rows.tolist(), catalogue.labels[rows].tolist(), strict=True):
            if left[label] > catalogue.is_gallery[row]:
                taken.append((turns[label], len(taken), row))
                turns[label] += 1
                left[label] -= catalogue.is_gallery[row]
        if not taken:
            return None
        rows = np.array(
            [row for *_, row in sorted(taken)][: int(np.clip(count, _MIN_CHANGED, _MAX_CHANGED))]
        )

        def describe(images: list[Pixels]) -> Photos:
            return Photos(l2_normalised(model.outputs_of_pixels(images)), appearance_of(images))

        copies = [
            changed(project.image(row), project.image(rows[n - 1]), n) for n, row in enumerate(rows)
        ]
        photos = describe([to_pixels(Image.fromarray(copy), model.framing) for copy in copies])
        index = catalogue.index(~np.isin(np.arange(len(catalogue.labels)), rows))
        return cls(rows, Queries(photos, copies.__getitem__, describe, model.framing), *index)


def calibration_sets(
    data: Packed, val: Outputs, model: TrainedModel, settings: TrainSettings
) -> list[HeldOut]:
    """val, then folds of train, then changed copies of val, each against train and val together."""
    train = Outputs.of(data["train"], model.outputs(data["train"], MAX_SPLIT_PHOTOS))
    val = replace(val, rows=val.rows[:MAX_SPLIT_PHOTOS], values=val.values[:MAX_SPLIT_PHOTOS])
    project = ProjectCatalogue.of([train, val])
    val_rows = project.rows_of(val.split)
    sets = [HeldOut(project.catalogue, val_rows)]
    for fold in _cross_fitted(project.catalogue, train, val, model):
        sets.append(fold)
        if sum(len(each.rows) for each in sets) >= _ENOUGH_QUERIES:
            break
    # With too few items every answer is `unsure`, and changed copies would alter nothing.
    has_enough = len(set().union(*(each.items() for each in sets))) >= MIN_CALIBRATED_ITEMS
    if has_enough and (copies := ChangedCopies.of(project, val_rows, model, settings)):
        queries = reframed(copies.queries, np.arange(len(copies.rows)), copies.index.photos)
        sets.append(HeldOut(project.catalogue, copies.rows, queries))
    return sets


def _cross_fitted(
    catalogue: LabelledCatalogue, train: Outputs, val: Outputs, model: TrainedModel
) -> Iterator[HeldOut]:
    """Each fold of train, under a linear probe that is fitted again without it.

    Half of the items are held out whole, as products that are added later are. The others lose
    single photos, as when a product that was trained on gets a new photo.
    """
    if not (inputs := model.probe_inputs()) or len(inputs.train) <= train.rows.max(initial=0):
        return
    random, labels = np.random.default_rng(0), train.split.labels[: len(inputs.train)]
    order = random.permutation(labels.max() + 1)[labels]
    folds = np.where(order % 2, order // 2, random.permutation(len(labels))) % _FOLDS
    features = torch.cat([inputs.train[train.rows], inputs.val[val.rows]])
    for fold in range(_FOLDS):
        is_fitted = folds != fold
        if is_fitted.sum() > 1 and not is_fitted.all():
            fitted = inputs.train[is_fitted], torch.from_numpy(labels[is_fitted])
            embeddings = l2_normalised(features @ refit_projection(*fitted, inputs.settings))
            photos = Photos(embeddings, catalogue.photos.appearance)
            yield HeldOut(replace(catalogue, photos=photos), np.flatnonzero(~is_fitted[train.rows]))
