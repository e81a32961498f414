"""A Hugging Face vision model, such as DINOv2, from the hub or a folder."""

import json
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.utils import cached_file

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.encoder import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Encoder,
    Size,
    nearest_multiple,
)

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class HubEncoder(Encoder):
    def __init__(self, details: dict[str, Any], model: Any = None) -> None:
        """`details` alone rebuilds the shape, offline."""
        super().__init__()
        self.details = details
        if model is None:
            config = transformers.AutoConfig.for_model(**json.loads(details["config"]))
            model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        self.model = getattr(model, "vision_model", model).float()
        self.mean, self.std = details["mean"], details["std"]
        self.input_size = tuple(details["size"])
        config = self.model.config
        self.patch = (
            None if hasattr(config, "hidden_sizes") else getattr(config, "patch_size", None)
        )
        if self.patch and not hasattr(config, "depths"):  # Swin's tokens are no fixed grid
            self.depth = config.num_hidden_layers
        elif hasattr(config, "hidden_sizes"):
            self.depth = len(config.hidden_sizes)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images, [None])[0]

    def layers(self, images: Tensor, wanted: Sequence[int | None]) -> list[Tensor]:
        options = {"interpolate_pos_encoding": True} if self.details["interpolate"] else {}
        hidden = any(layer is not None for layer in wanted)
        output = self.model(pixel_values=images, output_hidden_states=hidden, **options)
        return [
            self._pooled(output.last_hidden_state, images)
            if layer is None
            else self._grid(output.hidden_states[layer + 1], images)
            for layer in wanted
        ]

    def _pooled(self, last: Tensor, images: Tensor) -> Tensor:
        if last.ndim == 4:
            return last.mean(dim=(2, 3))
        rows, columns = self._patches(images)
        if not 0 < rows * columns < last.shape[1]:
            return last.mean(dim=1)
        return torch.cat([last[:, 0], last[:, -rows * columns :].mean(dim=1)], dim=1)

    def _grid(self, state: Tensor, images: Tensor) -> Tensor:
        if state.ndim == 4:
            return state
        rows, columns = self._patches(images)
        # Between blocks, a few channels and patches are far larger than the rest.
        norm = getattr(self.model, "layernorm", None)
        patches = state[:, -rows * columns :]
        patches = norm(patches) if norm else torch.layer_norm(patches, patches.shape[-1:])
        return patches.transpose(1, 2).unflatten(2, (rows, columns))

    def _patches(self, images: Tensor) -> Size:
        if not self.patch:
            return 0, 0
        return images.shape[2] // self.patch, images.shape[3] // self.patch


def open_hub(name: str, size: Size, pretrained: bool) -> HubEncoder:
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except ValueError as error:
        raise PipelineError(f"train.model: transformers cannot build {name}: {error}") from error
    vision = getattr(config, "vision_config", config)
    if not hasattr(vision, "num_channels"):
        raise PipelineError(f"train.model: {name} does not take images. Name a vision model.")
    path = cached_file(
        name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
    )
    preprocessing = {}
    if path:
        with open(path, encoding="utf-8") as file:
            preprocessing = json.load(file)
    patch = getattr(vision, "patch_size", None)
    details = {
        "config": config.to_json_string(use_diff=False),
        "mean": preprocessing.get("image_mean", list(IMAGENET_MEAN)),
        "std": preprocessing.get("image_std", list(IMAGENET_STD)),
        "size": list(nearest_multiple(size, patch) if isinstance(patch, int) else size),
        # DINOv2 fits its position embeddings to any size by itself; others do when asked.
        "interpolate": isinstance(patch, int)
        and not hasattr(vision, "hidden_sizes")
        and not config.model_type.startswith("dino"),
    }
    details["config"] = json.dumps(json.loads(details["config"]) | {"_name_or_path": ""})
    if not pretrained:
        return HubEncoder(details)
    # A checkpoint may lack a layer that the model has, such as an unused pooler.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = transformers.AutoModel.from_pretrained(name, trust_remote_code=False)
    return HubEncoder(details, model)
