"""A folder of images in; a trained, evaluated, versioned model out.

The names in `__all__` are the public Python API. Every submodule is private.
"""

import importlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline_alex.errors import PipelineError
from pipeline_alex.installed import WORKFLOW_SOURCE

if TYPE_CHECKING:
    from pipeline_alex.serving.catalogue import Assignment, Catalogue, Match
    from pipeline_alex.serving.dataset import PackedImages
    from pipeline_alex.serving.model import Model, Prediction

__all__ = [
    "RULES",
    "Assignment",
    "Catalogue",
    "Match",
    "Model",
    "PackedImages",
    "PipelineError",
    "Prediction",
    "load",
]
RULES = str(WORKFLOW_SOURCE / "workflow" / "rules" / "pipeline.smk")  # for a Snakefile to include
# Imported on first use, since torch takes seconds.
_LAZY = {"Model": "model", "Prediction": "model", "PackedImages": "dataset"}
_LAZY |= dict.fromkeys(("Catalogue", "Match", "Assignment"), "catalogue")


def load(
    path: str | os.PathLike[str], *, device: str = "auto", trust: Collection[str] = ()
) -> "Model":
    """Open a model file or a release. `trust` names the `module:function`s that it may import."""
    from pipeline_alex.serving.opening import open_model

    return open_model(Path(path), device, [trust] if isinstance(trust, str) else trust)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.serving.{_LAZY[name]}"), name)
