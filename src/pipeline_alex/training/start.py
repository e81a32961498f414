"""The model that tuning starts from: new, fitted in closed form, or taken from another run."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.config.schema import Config, View
from pipeline_alex.console import log
from pipeline_alex.data.packed import Packed
from pipeline_alex.errors import PipelineError
from pipeline_alex.models import store
from pipeline_alex.models.encoder import Encoder, Size
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.sources import open_encoder
from pipeline_alex.models.tower import centre, layer_shapes
from pipeline_alex.tasks import make_task
from pipeline_alex.training.choose import choose, describe, fit

_ADAPT_IMAGES = 512


@dataclass
class Builder:
    config: Config
    root: Path
    data: Packed
    mean: Path
    _opened: dict[str, tuple[Encoder, dict[str, Any]]] = field(default_factory=dict)

    @property
    def crop(self) -> Size:
        return self.config.train.augment.crop or self.data.framing.size

    def plain(self) -> dict[str, Any]:
        """First weights, under a new head."""
        train = self.config.train
        views = train.views or [View(model=self._names()[0])]
        head = make_task(self.data, train).head_width()
        return {"origin": "new", **_stored(self.network(list(views), head=head, unit=False))}

    def fitted(self, cache: FeatureCache) -> dict[str, Any]:
        train = self.config.train
        table: list[dict[str, Any]] = []
        task = make_task(self.data, train)
        views = list(train.views or self._candidates())
        if not train.views and len(views) > 1:
            views, table = choose(cache.hardware.place(self.network(views)), self.data, task, cache)
        network = cache.hardware.place(self.network(views))
        head, solution = fit(network, self.data, task, cache, train.fit_images)
        log.info(f"fit: {' + '.join(map(describe, views))}; {solution.method}")
        widths = {name: len(head[f"{name}.bias"]) for name in ("projection", "head")}
        choice = {"tried": table, "views": [view.model_dump() for view in views]}
        return {
            "origin": "fit",
            "spec": network.spec | widths,
            "weights": store.weights_of(network) | head,
            "choice": choice | {"method": solution.method},
        }

    def taken_from(self, path: Path) -> dict[str, Any]:
        """Another run's model. Its head is kept if it answers the same question."""
        stored = store.read(path)
        old, new = stored["spec"], self._spec()
        if (
            list(old["framing"]["size"]) != list(self.data.framing.size)
            or old["crop"] != new["crop"]
        ):
            raise PipelineError(
                f"train.start_from: {path} was trained at pack.size {list(old['framing']['size'])} "
                f"with a crop of {old['crop']}. Use the same."
            )
        taken = store.network_of(stored, self.config.train.model_names)
        keeps_head = (old["task"], old["classes"]) == (new["task"], new["classes"])
        spec = old | new
        if not keeps_head:
            spec["head"] = make_task(self.data, self.config.train).head_width()
        torch.manual_seed(self.config.train_seed)
        network = Network(spec, [tower.encoder for tower in taken.each_tower])
        kept = {k: v for k, v in stored["weights"].items() if keeps_head or k[:5] != "head."}
        network.load_state_dict(kept, strict=False)
        log.info(f"train: starting from the model in {path}{'' if keeps_head else ', new head'}")
        return {"origin": "file", **_stored(network), "choice": stored.get("choice")}

    def network(self, views: list[View], *, head: int = 0, unit: bool = True) -> Network:
        layers: dict[tuple[str, bool], list[int | None]] = defaultdict(list)
        for view in dict.fromkeys(views):
            layers[view.model, view.grey].append(view.layer)
        torch.manual_seed(self.config.train_seed)
        towers, encoders = [], []
        for (name, grey), wanted in layers.items():
            encoder, described = self._open(name)
            root = any(n is not None for n in wanted) and self._is_pyramid(name)
            towers.append(
                {"encoder": described, "grey": grey, "layers": wanted, "root": root, "unit": unit}
            )
            encoders.append(encoder)
        shape = {"towers": towers, "projection": 0, "head": head}
        network = Network(self._spec() | shape, encoders)
        train = self.data["train"]
        for tower in network.each_tower:
            tower.use_mean_image(torch.from_numpy(np.load(self.mean)))
            if type(tower.encoder).adapt is not Encoder.adapt:
                sample = torch.from_numpy(train.take(range(min(_ADAPT_IMAGES, len(train)))))
                tower.encoder.adapt(tower.normalised(centre(sample, self.crop)))
        return network

    def _spec(self) -> dict[str, Any]:
        train = self.config.train
        return {
            "task": self.config.task,
            "framing": asdict(self.data.framing),
            "crop": list(self.crop),
            "padded": train.augment.pad > 0,
            "classes": self.data.names if self.config.task == "classify" else [],
            "mirror_average": train.mirror_average,
        }

    def _names(self) -> tuple[str, ...]:
        train = self.config.train
        return train.candidates if train.model == "auto" else (train.model,)

    def _open(self, name: str) -> tuple[Encoder, dict[str, Any]]:
        if name not in self._opened:
            train = self.config.train
            options = train.model_dump(include={"dropout", "maxout", "width"})
            self._opened[name] = open_encoder(
                name, self.crop, pretrained=train.pretrained, options=options, root=self.root
            )
        return self._opened[name]

    def _is_pyramid(self, name: str) -> bool:
        """Whether the layers shrink, as in a convolutional net and not in a ViT."""
        encoder = self._open(name)[0]
        if encoder.depth < 3:
            return False
        first, last = layer_shapes(encoder, self.crop, [0, encoder.depth - 1], name)
        return first[1:] != last[1:]

    def _candidates(self) -> list[View]:
        views = []
        for name in self._names():
            depth = self._open(name)[0].depth
            pyramid = self._is_pyramid(name)
            grids = [depth - 3, depth - 2] if pyramid else [depth * 3 // 4 - 1, depth - 1]
            layers = [None, *grids] if depth >= 3 else [None]
            views += [View(model=name, layer=layer) for layer in layers]
            # Grey costs a second pass, so only a cheap encoder gets one.
            if pyramid and self.config.task == "match":
                views += [View(model=name, layer=layer, grey=True) for layer in grids]
        return views


def _stored(network: Network) -> dict[str, Any]:
    weights: dict[str, Tensor] = store.weights_of(network)
    return {"spec": network.spec, "weights": weights, "choice": None}
