"""Class names as vectors beside the images' own, from the text side of SigLIP."""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, read_json, write_array
from pipeline_alex.machine import library_versions
from pipeline_alex.models.encoders.published import fetch_optional, revision_of
from pipeline_alex.workspace import Project

_PHRASES = ("a photo of a {}.", "this is a photo of {}.", "{}")
_AT_ONCE = 64
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


def has_text_side(project: Project, model: str) -> bool:
    if (folder := project.path(model)).is_dir():
        return (read_json(folder / "config.json") or {}).get("model_type") == "siglip"
    return model.startswith("google/siglip") and "naflex" not in model


def name_vectors(project: Project, model: str, names: list[str]) -> Tensor:
    """Of length 1. They are kept, since the text side is large and slow to open."""
    words = [name.lower().replace("_", " ").replace("/", ", ") for name in names]
    is_folder = (folder := project.path(model)).is_dir()
    files = sorted(file.stat().st_mtime_ns for file in folder.iterdir()) if is_folder else []
    kept = (
        project.scratch / f"names-{digest([model, files, _PHRASES, words, library_versions()])}.npy"
    )
    with suppress(OSError, ValueError, EOFError):
        return torch.from_numpy(np.load(kept))
    phrases = [phrase.format(word) for word in words for phrase in _PHRASES]
    each = _encoded(str(folder) if is_folder else model, phrases)
    vectors = normalize(each.view(len(words), len(_PHRASES), -1).mean(dim=1))
    write_array(kept, vectors.numpy())
    return vectors


@torch.no_grad()
def _encoded(place: str, phrases: list[str]) -> Tensor:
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
            f"index.classes: the text side of {place} cannot be opened ({cause}). Check the "
            "connection, or label a few images of each class instead."
        ) from error
    length = model.config.max_position_embeddings  # it learnt on phrases padded to this
    tokens = tokenizer(
        phrases, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
    )["input_ids"]
    return normalize(torch.cat([model(part).pooler_output for part in tokens.split(_AT_ONCE)]))
