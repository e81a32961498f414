"""Tiny models of each common family, against what transformers itself makes of an image."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support import pixels

from pipeline_alex import PipelineError
from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.models.encoders import open_encoder
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.models.spec import TowerSpec
from pipeline_alex.models.tower import Tower

LAYERS = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
PATCHES = LAYERS | {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
TWO_SIDED = {"vision_config": PATCHES, "text_config": LAYERS | {"vocab_size": 8}}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2, "image_size": 32}
OWN = {"image_mean": [0.1, 0.5, 0.7], "image_std": [0.2, 0.9, 0.4]}
AS_IS = {"do_resize": False, "do_center_crop": False}


def saved(folder, family, shape, processor, file="preprocessor_config.json"):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **shape))
    model.save_pretrained(folder)
    nested = {"image_processor": processor} if file == "processor_config.json" else processor
    (folder / file).write_text(json.dumps(nested))
    return model.eval()


def opened(folder):
    return open_encoder(Request(str(folder), (32, 32), TrainSettings(), folder))


@pytest.mark.parametrize(
    ("family", "shape", "kind", "settings", "file"),
    [
        ("vit", PATCHES, "ViT", {}, "preprocessor_config.json"),
        ("vit", PATCHES, "ViT", OWN | {"do_normalize": False}, "preprocessor_config.json"),
        ("dinov2", PATCHES, "Bit", OWN, "preprocessor_config.json"),
        ("clip", TWO_SIDED, "CLIP", OWN, "processor_config.json"),
        ("siglip", TWO_SIDED, "Siglip", {}, "processor_config.json"),
        ("swin", SWIN, "ViT", OWN | {"rescale_factor": 1 / 127.5}, "preprocessor_config.json"),
        ("convnext", {"hidden_sizes": [8] * 4}, "ConvNext", OWN, "preprocessor_config.json"),
    ],
)
@torch.no_grad()
def test_features_equal_the_librarys_own(tmp_path, family, shape, kind, settings, file):
    settings = settings | AS_IS | {"image_processor_type": f"{kind}ImageProcessor"}
    model, image = saved(tmp_path, family, shape, settings, file), pixels(0, size=(32, 32))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    inputs = processor(Image.fromarray(image), return_tensors="pt")
    output = getattr(model, "vision_model", model)(**inputs)
    last = output.last_hidden_state
    if family == "siglip":
        expected = output.pooler_output
    elif family in ("vit", "dinov2", "clip"):  # those with a class token
        expected = torch.cat([last[:, 0], last[:, 1:].mean(dim=1)], dim=1)
    else:
        expected = last.mean(dim=(2, 3) if family == "convnext" else 1)

    encoder, spec = opened(tmp_path)
    view = TowerSpec(
        encoder=spec, grey=False, layers=[None], root=False, unit=False, grid_numbers=1
    )
    tower = Tower(view, encoder, (32, 32), (32, 32))
    (found,) = tower(tower.normalised(torch.tensor(image[None])))
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.abs().max())


@pytest.mark.parametrize(
    ("family", "shape", "kind", "message"),
    [
        ("vit_mae", PATCHES, "ViT", "its features are random"),
        ("siglip2", TWO_SIDED, "Siglip2", "by more than a mean"),
        ("siglip2", TWO_SIDED, "Siglip", "does not work as an encoder"),
        ("vit", PATCHES, "MobileViT", "by more than a mean"),
    ],
)
def test_a_model_that_does_not_fit_gets_a_message(tmp_path, family, shape, kind, message):
    saved(tmp_path, family, shape, {"image_processor_type": f"{kind}ImageProcessor"})
    with pytest.raises(PipelineError, match=message):
        opened(tmp_path)


def test_a_checkpoint_that_lacks_a_layer_is_not_filled_with_noise(tmp_path):
    model = saved(tmp_path, "vit", PATCHES, {"image_processor_type": "ViTImageProcessor"})
    model.config.num_hidden_layers += 1
    model.config.save_pretrained(tmp_path)
    with pytest.raises(PipelineError, match="has no weights for"):
        opened(tmp_path)


@pytest.mark.parametrize(("family", "shape"), [("vit", PATCHES), ("siglip", TWO_SIDED)])
def test_published_weights_are_aligned_as_a_rebuilt_model_s_are(tmp_path, family, shape):
    """Or the two round differently, and training encodes every image a second time."""
    saved(tmp_path, family, shape, {"image_processor_type": "ViTImageProcessor"})
    encoder, _ = opened(tmp_path)
    assert {weight.data_ptr() % 64 for weight in encoder.parameters()} == {0}
