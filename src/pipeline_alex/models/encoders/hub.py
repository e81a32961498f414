"""A Hugging Face vision model, such as DINOv2, from the hub or a folder."""

import json
import re
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from transformers.initialization import no_init_weights
from transformers.modeling_utils import revert_weight_conversion

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.models.device import is_device_error
from pipeline_alex.models.encoders.encoder import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Encoder,
    nearest_multiple,
)
from pipeline_alex.models.encoders.published import fetch_optional, revision_of
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.models.spec import Size
from pipeline_alex.records import Record, Stored

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_UNUSED = re.compile(r"pooler\.|mask_token|text_|_projection|logit_|\bhead\.")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_TRIAL_COLOUR = (200, 40, 100)


class HubDetails(Record):
    config: str  # as JSON
    mean: list[float]
    std: list[float]
    size: Size
    interpolate: bool  # whether it must be asked to fit its position embeddings to the size
    head: bool = False  # whether its own pooling head gives the features, as SigLIP's does


class HubEncoder(Encoder):
    def __init__(self, details: HubDetails, model: Any = None) -> None:
        """`details` alone rebuilds the shape, offline."""
        super().__init__()
        self.details = details
        if model is None:
            config = transformers.AutoConfig.for_model(**json.loads(details.config))
            model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        self.model = getattr(model, "vision_model", model).float()
        self.mean, self.std = details.mean, details.std
        self.input_size = details.size
        config = self.model.config
        self.patch = (
            None if hasattr(config, "hidden_sizes") else getattr(config, "patch_size", None)
        )
        if self.patch and not hasattr(config, "depths"):  # Swin's tokens are no fixed grid
            self.depth = config.num_hidden_layers
        elif hasattr(config, "hidden_sizes"):
            self.depth = len(config.hidden_sizes)

    def stored_names(self) -> dict[str, str]:
        """The names of published checkpoints, which every version of transformers has to read."""
        weights = self.model.state_dict(keep_vars=True)
        own_names = {id(weight): name for name, weight in weights.items()}
        return {
            f"model.{own_names[id(weight)]}": f"model.{published}"
            for published, weight in revert_weight_conversion(self.model, weights).items()
            if id(weight) in own_names
        }

    def is_derived(self, name: str) -> bool:
        patterns = getattr(self.model, "_keys_to_ignore_on_load_unexpected", None) or ()
        return any(re.search(pattern, name) for pattern in patterns)

    def resized_parameters(self) -> list[nn.Parameter]:
        side = getattr(self.model.config, "image_size", None)
        if self.details.size == (side, side):
            return []
        return [p for name, p in self.model.named_parameters() if "position_embedding" in name]

    def cut_after(self, layer: int) -> Encoder:
        if not self.patch:
            return self
        cut = self.twin()
        if lists := [part for part in cut.model.modules() if isinstance(part, nn.ModuleList)]:
            del lists[0][layer + 1 :]
        return cut

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images, [None])[0]

    def layers(self, images: Tensor, wanted: Sequence[int | None]) -> list[Tensor]:
        options = {"interpolate_pos_encoding": True} if self.details.interpolate else {}
        hidden = any(layer is not None for layer in wanted)
        output = self.model(pixel_values=images, output_hidden_states=hidden, **options)
        return [
            self._pooled(output, images)
            if layer is None
            else self._feature_map(output.hidden_states[layer + 1], images)
            for layer in wanted
        ]

    def _pooled(self, output: Any, images: Tensor) -> Tensor:
        if self.details.head:
            return output.pooler_output
        last: Tensor = output.last_hidden_state
        if last.ndim == 4:
            return last.mean(dim=(2, 3))
        rows, columns = self._patches(images)
        if not 0 < rows * columns < last.shape[1]:
            return last.mean(dim=1)
        return torch.cat([last[:, 0], last[:, -rows * columns :].mean(dim=1)], dim=1)

    def _feature_map(self, state: Tensor, images: Tensor) -> Tensor:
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


def rebuild(name: str, details: Stored, size: Size) -> Encoder:
    with no_init_weights():  # the stored ones replace them
        return HubEncoder(HubDetails.from_stored(details, f"the model's {name}"))


def recognises(request: Request) -> bool:
    return True


def open_new(request: Request) -> tuple[Encoder, Record]:
    name, size = request.place, request.size
    try:
        config = transformers.AutoConfig.from_pretrained(name, **_options(name))
    except ValueError as error:
        raise PipelineError(f"train.model: transformers cannot build {name}: {error}") from error
    vision = getattr(config, "vision_config", config)
    if not hasattr(vision, "num_channels"):
        raise PipelineError(f"train.model: {name} does not take images. Name a vision model.")
    if head := vision.model_type == "siglip_vision_model":
        config = vision  # the text side is three times as large
    patch, (mean, std) = getattr(vision, "patch_size", None), _normalisation(name)
    details = HubDetails(
        config=json.dumps(
            json.loads(config.to_json_string(use_diff=False)) | {"_name_or_path": ""}
        ),
        mean=mean,
        std=std,
        size=nearest_multiple(size, patch) if isinstance(patch, int) else size,
        # DINOv2 fits its position embeddings to any size by itself; others do when asked.
        interpolate=isinstance(patch, int)
        and not hasattr(vision, "hidden_sizes")
        and not config.model_type.startswith("dino"),
        head=head and getattr(vision, "vision_use_head", True),
    )
    encoder = HubEncoder(details, _published(name, config) if request.pretrained else None)
    _check_usable(encoder, name)
    return encoder, details


def _options(name: str) -> dict[str, Any]:
    return {"revision": revision_of(name), "trust_remote_code": False}


def _published(name: str, config: Any) -> Any:
    # A checkpoint may lack a layer that the model has, such as an unused pooler.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model, loading = transformers.AutoModel.from_pretrained(
            name, config=config, output_loading_info=True, **_options(name)
        )
    if lacking := sorted(key for key in loading["missing_keys"] if not _UNUSED.search(key)):
        raise PipelineError(
            f"train.model: {name} has no weights for {lacking[0]}, so its features would be "
            "random. Name another model, or download this one again."
        )
    # It remembers how this very checkpoint was renamed, which a rebuilt model cannot know.
    model._weight_conversions = None
    # Weights that are mapped from their file may be unaligned, and then round differently from a
    # rebuilt model's. The two would not share their cached features.
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


@torch.no_grad()
def _check_usable(encoder: HubEncoder, name: str) -> None:
    """Some vision models want more than pixels, and some hide patches at random."""
    height, width = encoder.details.size
    images = torch.linspace(-1, 1, 3 * height * width).view(1, 3, height, width)
    try:
        with torch.random.fork_rng(devices=[]):
            before, features = torch.get_rng_state(), encoder.eval()(images)
            cause = None if torch.get_rng_state().equal(before) else "its features are random"
            cause = cause or (None if features.ndim == 2 else "it gives no vector for an image")
    except Exception as error:  # each family fails in its own way
        if is_device_error(error):
            raise
        cause = " ".join(str(error).split())[:200]
    if cause:
        raise PipelineError(
            f"train.model: {name} does not work as an encoder of {height}×{width} images "
            f"({cause}). Change pack.size, or name a model like ViT, DINOv2, CLIP, SigLIP, Swin "
            "or ConvNeXt."
        )


def _normalisation(name: str) -> tuple[list[float], list[float]]:
    """The mean and deviation that do to flat colours what the model's own processor does."""
    if not any(fetch_optional(name, file) for file in _PROCESSOR_FILES):
        log.warning(f"{name} does not say how its images are normalised, so it gets ImageNet's way")
        return list(IMAGENET_MEAN), list(IMAGENET_STD)
    processor = transformers.AutoImageProcessor.from_pretrained(name, **_options(name))
    flats = [Image.new("RGB", (256, 256), colour) for colour in ("black", "white", _TRIAL_COLOUR)]
    pixels = processor(flats, return_tensors="pt")["pixel_values"].double()
    if pixels.ndim == 4 and pixels.shape[1] == 3:
        black, white, trial = pixels.flatten(2).median(dim=2).values
        std = 1 / (white - black)
        if torch.allclose((trial - black) * std * 255, trial.new_tensor(_TRIAL_COLOUR), atol=0.5):
            return (-black * std).round(decimals=6).tolist(), std.round(decimals=6).tolist()
    raise PipelineError(
        f"train.model: {name} prepares its images by more than a mean and a deviation for each "
        "of red, green and blue. Name a model like ViT, DINOv2, CLIP, SigLIP, Swin or ConvNeXt."
    )
