"""Class names as embeddings, from SigLIP's text encoder, for zero-shot classification."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, read_json
from pipeline_alex.machine import library_versions
from pipeline_alex.models.encoders.published import fetch_optional, revision_of
from pipeline_alex.models.feature_store import FeatureStore, text_key
from pipeline_alex.probe.networks import encoder_digest
from pipeline_alex.workspace import Project

_PROMPTS = ("a photo of a {}.", "this is a photo of {}.", "{}")
_AT_ONCE = 64
_MIN_SHARE_OF_USUAL_COSINE = 0.6
_MIN_USUAL_COSINE = 0.0
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


def has_text_encoder(project: Project, model: str) -> bool:
    if (folder := project.path(model)).is_dir():
        return (read_json(folder / "config.json") or {}).get("model_type") == "siglip"
    return model.startswith("google/siglip") and "naflex" not in model


def class_name_embeddings(project: Project, model: str, names: list[str]) -> Tensor:
    """L2-normalised. They are cached, since the text encoder is large and slow to open."""
    words = [name.lower().replace("_", " ").replace("/", ", ") for name in names]
    store, ids = FeatureStore(), [text_key(word) for word in words]
    key = digest([model, encoder_digest(project, model), _PROMPTS, library_versions()])
    is_stored, stored = store.read(key, ids)
    if is_stored.all():
        return torch.from_numpy(stored)
    place = str(folder) if (folder := project.path(model)).is_dir() else model
    each = _encoded(place, [prompt.format(word) for word in words for prompt in _PROMPTS])
    embeddings = normalize(each.view(len(words), len(_PROMPTS), -1).mean(dim=1))
    store.add(key, ids, embeddings.numpy())
    return embeddings


def outside_classes(cosines: Tensor) -> Tensor:
    """From each image's cosine with each class name: whether none of the names describes it."""
    best = cosines.amax(dim=1)
    return best < _MIN_SHARE_OF_USUAL_COSINE * best.quantile(0.75).clamp(min=_MIN_USUAL_COSINE)


@torch.no_grad()
def _encoded(place: str, prompts: list[str]) -> Tensor:
    import transformers

    try:
        for file in _TOKENIZER_FILES:
            fetch_optional(place, file)
        options = {"revision": revision_of(place), "trust_remote_code": False}
        tokenizer = transformers.AutoTokenizer.from_pretrained(place, **options)
        model = transformers.SiglipTextModel.from_pretrained(place, **options).float().eval()
    except (OSError, ValueError, ImportError) as error:
        cause = " ".join(str(error).split())[:200]
        raise PipelineError(
            f"index.classes: the text encoder of {place} cannot be opened ({cause}). Check the "
            "connection, or label a few images of each class instead."
        ) from error
    length = model.config.max_position_embeddings  # it learnt on prompts padded to this
    tokens = tokenizer(
        prompts, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
    )["input_ids"]
    return normalize(torch.cat([model(part).pooler_output for part in tokens.split(_AT_ONCE)]))
