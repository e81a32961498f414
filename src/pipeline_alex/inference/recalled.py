"""Embeddings from the features that training has kept, for the images that it has seen."""

import copy
from functools import cached_property
from itertools import product

import numpy as np
from torch import Tensor

from pipeline_alex.inference.model import Model
from pipeline_alex.models.device import Hardware
from pipeline_alex.models.feature_store import FeatureStore, image_key
from pipeline_alex.models.features import Precision, TowerPass
from pipeline_alex.models.tower import Tower
from pipeline_alex.workspace import SCRATCH

_PRECISIONS: tuple[Precision, ...] = ("full", "half")


class Recaller:
    """An embedder. Features are named by the encoder's weights and the pixels, so none is stale.

    Training keeps some in half precision, so these embeddings can differ from `embed`'s by that.
    """

    def __init__(self, model: Model, store: FeatureStore) -> None:
        self._model, self._store = model, store

    @classmethod
    def of(cls, model: Model) -> "Recaller | None":
        """For a frozen model that lies in the project that trained it."""
        folders = (above / SCRATCH / "features" for above in model.path.absolute().parents[:4])
        folder = next((folder for folder in folders if folder.is_dir()), None)
        return cls(model, FeatureStore(folder)) if folder and model.spec.projection else None

    def __call__(self, pixels: Tensor) -> Tensor:
        network = copy.copy(self._model.network)
        vars(network)["views"] = self._views  # whatever the task makes of them
        return self._model.answers.embeddings(network, pixels)

    def _views(self, pixels: Tensor, windows: None = None) -> list[Tensor]:
        images, views = list(map(image_key, pixels.cpu().numpy())), []
        for passes in self._passes:
            exact = passes[0][0]
            found, lacking = exact.blank(len(images)), np.arange(len(images))
            for each, keys in passes:
                kept, wanted = each.blank(len(lacking)), [images[row] for row in lacking]
                filled = [
                    self._store.fill(k, wanted, v.numpy()) for k, v in zip(keys, kept, strict=True)
                ]
                known = np.all(filled, axis=0)
                for view, rows in zip(found, kept, strict=True):
                    view[lacking[known]] = rows[known].float()
                lacking = lacking[~known]
            if len(lacking):
                computed = exact(pixels[lacking]).cpu().split(exact.tower.widths, dim=1)
                for view, rows in zip(found, computed, strict=True):
                    view[lacking] = rows
            views += [view.to(pixels.device) for view in found]
        return views

    @cached_property
    def _passes(self) -> list[list[tuple[TowerPass, list[str]]]]:
        return [self._ways(tower) for tower in self._model.network.each_tower]

    def _ways(self, tower: Tower) -> list[tuple[TowerPass, list[str]]]:
        """In which training may have run a tower, the exact one first, each with its keys."""
        device, average = self._model.hardware.device, self._model.spec.mirror_average
        ways = product(_PRECISIONS, (False, True))
        passes = [TowerPass(tower, average, kept, Hardware(device, half)) for kept, half in ways]
        return [(each, each.keys()) for each in passes]
