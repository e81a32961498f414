"""model.pt and snapshots: plain data and tensors, which torch opens without running any code."""

import io
import pickle
import warnings
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import check_format, replacing
from pipeline_alex.models.network import Network

_FORMAT = 1


class Damaged(PipelineError):
    """The file is not a whole model."""


def weights_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.detach().cpu() for name, value in module.state_dict().items()}


def save(path: Path, stored: dict[str, Any]) -> None:
    # In memory first: torch reports a full disk as a mere position mismatch.
    buffer = io.BytesIO()
    torch.save({"format": _FORMAT, **stored}, buffer)
    with replacing(path, durable=True) as partial:
        partial.write_bytes(buffer.getbuffer())


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise PipelineError(
            f"{path} does not exist. Train a model first, or name one with --model."
        )
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the checksums itself
            if archive.testzip():
                raise ValueError
        with warnings.catch_warnings(action="ignore"):
            stored = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(stored, dict) or not {"format", "spec", "weights"} <= stored.keys():
            raise ValueError
    except PermissionError:
        raise
    except (
        OSError,
        ValueError,
        RuntimeError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
    ) as error:
        raise Damaged(
            f"{path} is damaged, or is not a model of pipeline-alex. Restore it or name another."
        ) from error
    check_format(path, stored["format"], _FORMAT)
    return stored


def network_of(stored: dict[str, Any], trusted: Collection[str] = ()) -> Network:
    """A model with the user's own encoder imports its code, but only if that is `trusted`."""
    for tower in stored["spec"]["towers"]:
        encoder = tower["encoder"]
        if encoder["kind"] == "own" and encoder["name"] not in trusted:
            raise PipelineError(
                f"this model runs the Python function {encoder['name']}. If you trust it, "
                f"allow it with --trust {encoder['name']}, or name it in train.model."
            )
    with torch.random.fork_rng(devices=[]):
        network = Network(stored["spec"])
    network.load_state_dict(stored["weights"])
    return network.eval()
