"""From a model's name to an encoder, and from what model.pt stores back to the same shape."""

import importlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json
from pipeline_alex.models.bn_inception import BNInception
from pipeline_alex.models.classic import AlexNet, ConvNet, Linear
from pipeline_alex.models.encoder import IMAGENET_MEAN, IMAGENET_STD, Encoder, Size
from pipeline_alex.models.speedrun import Speedrun

BUILT_IN: dict[str, Callable[..., Encoder]] = {
    "alexnet": AlexNet,
    "bn_inception": BNInception,
    "convnet": ConvNet,
    "linear": Linear,
    "speedrun": Speedrun,
}


class OwnEncoder(Encoder):
    """The module that a user's function returns. It may set `mean` and `std` of its own."""

    def __init__(self, name: str) -> None:
        super().__init__()
        module, _, function = name.partition(":")
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            build = getattr(importlib.import_module(module), function)
        except (ImportError, AttributeError, ValueError) as error:
            raise PipelineError(
                f"train.model: cannot import {name} ({error}). "
                "Put the module in the project folder, or install it."
            ) from error
        self.model = build()
        if not isinstance(self.model, nn.Module):
            raise PipelineError(f"train.model: {name} must return a torch.nn.Module.")
        self.mean = getattr(self.model, "mean", IMAGENET_MEAN)
        self.std = getattr(self.model, "std", IMAGENET_STD)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).flatten(1)


def open_encoder(
    name: str, size: Size, *, pretrained: bool, options: dict[str, Any], root: Path
) -> tuple[Encoder, dict[str, Any]]:
    """The encoder with its first weights, and the description that rebuilds its shape."""
    folder = root / Path(name).expanduser()
    saved = None if name in BUILT_IN or not folder.is_dir() else read_json(folder / "config.json")
    plain = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
    if name in BUILT_IN or (":" in plain and not saved):
        kind = "built-in" if name in BUILT_IN else "own"
        described = {"kind": kind, "name": name, "details": options if name in BUILT_IN else {}}
        return rebuild_encoder(described, size), described
    if not saved and name.startswith((".", "/", "~")):
        raise PipelineError(f"train.model: {folder} is not a folder with a config.json.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    where = str(folder) if saved else plain
    encoder: Any
    try:
        if "architecture" in saved if saved else "/" not in plain:
            from pipeline_alex.models.timm_encoder import open_timm

            kind, encoder = "timm", open_timm(where, size, pretrained, saved)
        else:
            from pipeline_alex.models.hub_encoder import open_hub

            kind, encoder = "transformers", open_hub(where, size, pretrained)
    except PipelineError:
        raise
    except Exception as error:  # the hub's clients raise many kinds, with no common base
        cause = str(error).strip().partition("\n")[0]
        raise PipelineError(
            f"train.model: cannot get the weights of {name} ({cause})\n"
            "Check the name and the network. Without a network, run `hf download NAME --local-dir "
            "FOLDER` elsewhere and set train.model to that folder, or set it to convnet or "
            "speedrun, which need no download."
        ) from error
    return encoder, {"kind": kind, "name": name, "details": encoder.details}


def rebuild_encoder(described: dict[str, Any], size: Size) -> Encoder:
    name, details = described["name"], described["details"]
    if described["kind"] == "built-in":
        if min(size) < (smallest := getattr(BUILT_IN[name], "smallest", 1)):
            raise PipelineError(
                f"train.model: {name} needs {smallest} pixels a side or more, and gets "
                f"{size[0]}×{size[1]}. Raise pack.size or train.augment.crop."
            )
        return BUILT_IN[name](size, **details)
    if described["kind"] == "own":
        return OwnEncoder(name)
    if described["kind"] == "timm":
        from pipeline_alex.models.timm_encoder import TimmEncoder

        return TimmEncoder(details)
    from pipeline_alex.models.hub_encoder import HubEncoder

    return HubEncoder(details)
