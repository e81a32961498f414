"""Model files whose frozen weights lie in a folder that they share, a file for each tensor.

Such a file has the key `shared`, and a tensor's hash in place of the tensor. Runs cut their
encoders at different layers and fit different projections, so nothing larger would be shared.
"""

import re
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from pipeline_alex.files import check_format, digest
from pipeline_alex.models.tensor_files import Damaged, MissingWeights, read_tensors, write_tensors
from pipeline_alex.models.weights import weights_digest
from pipeline_alex.records import Stored

FOLDER = "frozen-weights"
_FORMAT = 1
_SMALLEST = 4096  # bytes. A smaller tensor would take more room in a file of its own.


def share_weights(path: Path, folder: Path) -> None:
    """Move all weights but the head's to `folder`. The file changes last, in one step."""
    stored = read_whole(path, {"weights"})
    for name, tensor in stored["weights"].items():
        if not name.startswith("head.") and tensor.nbytes >= _SMALLEST:
            key = stored["weights"][name] = _key(tensor)
            if _tensor_in([folder], key) is None:
                # A clone, or torch would save all the storage that the tensor is a view of.
                write_tensors(folder / f"{key}.pt", {"format": _FORMAT, "tensor": tensor.clone()})
    write_tensors(path, stored | {"shared": {"format": _FORMAT, "folder": str(folder.resolve())}})


def read_whole(path: Path, keys: set[str]) -> Stored:
    """Like `read_tensors`, with any shared weights put back."""
    stored = read_tensors(path, keys)
    if (shared := stored.pop("shared", None)) is None:
        return stored
    check_format(path, shared.get("format"), _FORMAT)
    # A copy finds them where they were when it was archived, or else from within the project.
    folders = [above / FOLDER for above in path.resolve().parents[:2]]
    folders += [Path(shared["folder"]), Path("results/archive", FOLDER)]
    for name, key in stored["weights"].items():
        if isinstance(key, str):
            if (tensor := _tensor_in(folders, key)) is None:
                raise MissingWeights(
                    f"{path} is an archived model, and its frozen weights in {shared['folder']} "
                    f"are missing or damaged. Put that folder beside it, or make a file that needs "
                    "no other, in its project: pipeline-alex export model --model ARCHIVED.pt "
                    "--out F.pt"
                )
            stored["weights"][name] = tensor
    return stored


def write_whole(path: Path, out: Path) -> None:
    write_tensors(out, read_whole(path, {"weights"}))


def _tensor_in(folders: list[Path], key: str) -> Tensor | None:
    for folder in folders if re.fullmatch("[0-9a-f]+", key) else ():
        with suppress(Damaged):
            tensor: Tensor = read_tensors(folder / f"{key}.pt", {"tensor"})["tensor"]
            if _key(tensor) == key:
                return tensor
    return None


def _key(tensor: Tensor) -> str:
    return weights_digest({"": tensor}) + digest([str(tensor.dtype), list(tensor.shape)])
