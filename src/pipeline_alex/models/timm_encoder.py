"""Any timm model, by its name or from a folder that timm saved."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

import timm
from torch import Tensor

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.encoder import Encoder, Size, nearest_multiple


class TimmEncoder(Encoder):
    def __init__(self, details: dict[str, Any], source: str | None = None) -> None:
        """`source` names the weights to load. `details` alone rebuilds the shape, offline."""
        super().__init__()
        if not timm.is_model(details["architecture"]):
            raise PipelineError(f"timm has no model {details['architecture']}. Upgrade timm.")
        self.details = details
        self.model: Any = timm.create_model(
            source or details["architecture"],
            pretrained=source is not None,
            num_classes=0,
            **({"img_size": tuple(details["size"])} if details["resized"] else {}),
        )
        self.mean, self.std = details["mean"], details["std"]
        self.input_size = tuple(details["size"])
        if hasattr(self.model, "forward_intermediates"):
            self.depth = len(getattr(self.model, "feature_info", ()))

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)

    def layers(self, images: Tensor, wanted: Sequence[int | None]) -> list[Tensor]:
        numbers = sorted(layer for layer in wanted if layer is not None)
        if not numbers:
            return [self(images)]
        found: dict[int | None, Tensor] = {}
        if None in wanted:
            last, grids = self.model.forward_intermediates(images, indices=numbers)
            found[None] = self.model.forward_head(last, pre_logits=True)
        else:
            grids = self.model.forward_intermediates(
                images, indices=numbers, stop_early=True, intermediates_only=True
            )
        found.update(zip(numbers, grids, strict=True))
        return [found[layer] for layer in wanted]


def open_timm(name: str, size: Size, pretrained: bool, saved: dict[str, Any] | None) -> TimmEncoder:
    """`saved` is the config.json of the folder `name`, if it is one."""
    if saved:
        architecture, facts, source = (
            saved["architecture"],
            saved["pretrained_cfg"],
            f"local-dir:{name}",
        )
    else:
        architecture = source = name
        facts = _published_facts(name, pretrained)
    details = {
        "architecture": architecture.partition(".")[0],
        "mean": list(facts["mean"]),
        "std": list(facts["std"]),
        "size": list(size),
        "resized": False,
    }
    weights = source if pretrained else None
    if facts.get("fixed_input_size"):
        patch = re.search(r"patch(\d+)", architecture)
        fitted = list(nearest_multiple(size, int(patch[1]) if patch else 32))
        try:
            return TimmEncoder(details | {"size": fitted, "resized": True}, weights)
        except (TypeError, AssertionError, RuntimeError):  # it takes its published size only
            details["size"] = list(facts["input_size"][1:])
    return TimmEncoder(details, weights)


def _published_facts(name: str, pretrained: bool) -> dict[str, Any]:
    if not timm.is_model(name):
        from pipeline_alex.config.schema import BUILT_IN_MODELS

        close = difflib.get_close_matches(name, ["auto", *BUILT_IN_MODELS, *timm.list_models()], 1)
        raise PipelineError(
            f"train.model: {name} is not a built-in model, a timm model or a folder. "
            + (f"Did you mean {close[0]}?" if close else "See timm.list_models().")
        )
    try:
        published = timm.models.get_pretrained_cfg(name, allow_unregistered=True)
    except RuntimeError as error:
        raise PipelineError(f"train.model: {error} See timm.list_pretrained().") from error
    published = published or timm.models.PretrainedCfg()
    if pretrained and not published.has_weights:
        raise PipelineError(f"train.model: {name} has no weights. Set train.pretrained to false.")
    return dict(published.to_dict())
