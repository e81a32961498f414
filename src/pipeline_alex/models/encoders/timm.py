"""Any timm model, by its name or from a folder that timm saved."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

import timm
from torch import Tensor

from pipeline_alex.config.schema import BUILT_IN_MODELS
from pipeline_alex.errors import PipelineError
from pipeline_alex.models.encoders.encoder import Encoder, nearest_multiple
from pipeline_alex.models.encoders.published import REVISIONS
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.models.spec import Size
from pipeline_alex.records import Record, Stored


class TimmDetails(Record):
    architecture: str
    mean: list[float]
    std: list[float]
    size: Size
    resized: bool  # whether the architecture is told its input's size


class TimmEncoder(Encoder):
    def __init__(self, details: TimmDetails, weights: str | None = None) -> None:
        """`weights` names those to load. `details` alone rebuilds the shape, offline."""
        super().__init__()
        if not timm.is_model(details.architecture):
            raise PipelineError(f"timm has no model {details.architecture}. Upgrade timm.")
        options: dict[str, Any] = {"img_size": details.size} if details.resized else {}
        if revision := REVISIONS.get(f"timm/{weights}"):
            options["pretrained_cfg_overlay"] = {"hf_hub_id": f"timm/{weights}@{revision}"}
        self.model: Any = timm.create_model(
            weights or details.architecture,
            pretrained=weights is not None,
            num_classes=0,
            **options,
        )
        self.mean, self.std = details.mean, details.std
        self.input_size = details.size
        if hasattr(self.model, "forward_intermediates"):
            self.depth = len(getattr(self.model, "feature_info", ()))

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)

    def cut_after(self, layer: int) -> Encoder:
        if not hasattr(self.model, "prune_intermediate_layers"):
            return self
        cut = self.twin()
        cut.model.prune_intermediate_layers([layer])
        return cut

    def layers(self, images: Tensor, wanted: Sequence[int | None]) -> list[Tensor]:
        numbers = sorted(layer for layer in wanted if layer is not None)
        if not numbers:
            return [self(images)]
        found: dict[int | None, Tensor] = {}
        if None in wanted:
            last, maps = self.model.forward_intermediates(images, indices=numbers)
            found[None] = self.model.forward_head(last, pre_logits=True)
        else:
            maps = self.model.forward_intermediates(
                images, indices=numbers, stop_early=True, intermediates_only=True
            )
        found.update(zip(numbers, maps, strict=True))
        return [found[layer] for layer in wanted]


def rebuild(name: str, details: Stored, size: Size) -> Encoder:
    return TimmEncoder(TimmDetails.from_stored(details, f"the model's {name}"))


def recognises(request: Request) -> bool:
    saved = request.saved_config
    return "architecture" in saved if saved else "/" not in request.place


def open_new(request: Request) -> tuple[Encoder, Record]:
    if saved := request.saved_config:
        architecture, facts = saved["architecture"], saved["pretrained_cfg"]
        published = f"local-dir:{request.place}"
    else:
        architecture = published = request.place
        facts = _published_facts(request.place, request.pretrained)
    details = TimmDetails(
        architecture=architecture.partition(".")[0],
        mean=facts["mean"],
        std=facts["std"],
        size=request.size,
        resized=False,
    )
    weights = published if request.pretrained else None
    if facts.get("fixed_input_size"):
        patch = re.search(r"patch(\d+)", architecture)
        size = nearest_multiple(request.size, int(patch[1]) if patch else 32)
        fitted = details.replace(size=size, resized=True)
        try:
            return TimmEncoder(fitted, weights), fitted
        except (TypeError, AssertionError, RuntimeError):  # it takes its published size only
            details = details.replace(size=tuple(facts["input_size"][1:]))
    return TimmEncoder(details, weights), details


def _published_facts(name: str, pretrained: bool) -> Stored:
    if not timm.is_model(name):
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
