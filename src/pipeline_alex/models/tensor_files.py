"""Files of plain data and tensors, which torch opens without running any code."""

import io
import pickle
import warnings
import zipfile
import zlib
from pathlib import Path

import torch

from pipeline_alex.errors import PipelineError
from pipeline_alex.files import replacing
from pipeline_alex.records import Stored

_DAMAGE = (
    *(OSError, ValueError, RuntimeError, EOFError),
    *(zlib.error, zipfile.BadZipFile, pickle.UnpicklingError),
)


class Damaged(PipelineError):
    """The file is not a whole model."""


class MissingWeights(Damaged):
    """The file is whole, but the frozen weights that it leaves to another file are not at hand."""


def write_tensors(path: Path, stored: Stored) -> None:
    # In memory first: torch reports a full disk as a mere position mismatch.
    buffer = io.BytesIO()
    torch.save(stored, buffer)
    with replacing(path, durable=True) as partial:
        partial.write_bytes(buffer.getbuffer())


def read_tensors(path: Path, keys: set[str]) -> Stored:
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the checksums itself
            if archive.testzip():
                raise ValueError
        with warnings.catch_warnings(action="ignore"):
            stored = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(stored, dict) or not keys <= stored.keys():
            raise ValueError
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise Damaged(
            f"{path} is damaged, or is not a model of pipeline-alex. Restore it or name another."
        ) from error
    return stored
