"""The user's own encoder: `package.module:function`."""

import importlib
import os
import sys

from torch import Tensor, nn

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.encoders.encoder import IMAGENET_MEAN, IMAGENET_STD, Encoder
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.models.spec import Size
from pipeline_alex.records import Record, Stored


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
        self.model.cpu()  # as every encoder starts, wherever the function has put it
        self.mean = getattr(self.model, "mean", IMAGENET_MEAN)
        self.std = getattr(self.model, "std", IMAGENET_STD)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).flatten(1)


def rebuild(name: str, details: Stored, size: Size) -> Encoder:
    return OwnEncoder(name)


def recognises(request: Request) -> bool:
    return ":" in request.place and not request.saved_config


def open_new(request: Request) -> tuple[Encoder, Record]:
    return OwnEncoder(request.name), Record()
