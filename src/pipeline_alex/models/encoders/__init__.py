"""From a model's name to an encoder, and from what model.pt stores back to the same shape.

Each kind of encoder is a module with `recognises`, `open_new` and `rebuild`.
"""

import importlib
import logging
from types import ModuleType

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.device import is_device_error
from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.models.spec import EncoderSpec, Size

# In the order in which they are asked. Each is imported only then, since some take seconds.
_MODULES = {"built-in": "built_in", "own": "own", "timm": "timm", "transformers": "hub"}
_DOWNLOADED = ("timm", "transformers")


def open_encoder(request: Request) -> tuple[Encoder, EncoderSpec]:
    """The encoder with its first weights, and the description that rebuilds its shape."""
    if not request.saved_config and request.name.startswith((".", "/", "~")):
        raise PipelineError(f"train.model: {request.folder} is not a folder with a config.json.")
    kind = next(kind for kind in _MODULES if _module(kind).recognises(request))
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        encoder, details = _module(kind).open_new(request)
    except Exception as error:  # the hub's clients raise many kinds, with no common base
        if isinstance(error, PipelineError) or is_device_error(error) or kind not in _DOWNLOADED:
            raise
        raise _unavailable(request, str(error).strip().partition("\n")[0]) from error
    return encoder, EncoderSpec(kind=kind, name=request.name, details=details.stored())


def _unavailable(request: Request, cause: str) -> PipelineError:
    """Skipping a candidate would make a weaker model, which then counted as up to date."""
    settings, name = request.settings, request.name
    key = "views" if settings.views else "candidates" if settings.model == "auto" else "model"
    others = [candidate for candidate in settings.candidates if candidate != name]
    if key == "candidates" and others:
        way_on = f"To go on without it, set train.candidates to [{', '.join(others)}]."
    else:
        way_on = "The models convnet and speedrun need no download."
    return PipelineError(
        f"train.{key}: cannot get the files of {name} ({cause})\n"
        f"Check the name and the network, and run again. {way_on} Without a network, run "
        "`hf download NAME --local-dir FOLDER` elsewhere, and name that folder instead."
    )


def rebuild_encoder(spec: EncoderSpec, size: Size) -> Encoder:
    return _module(spec.kind).rebuild(spec.name, spec.details, size)


def _module(kind: str) -> ModuleType:
    if kind not in _MODULES:
        raise PipelineError(f"the model has an encoder of the kind {kind}. Upgrade pipeline-alex.")
    return importlib.import_module(f"{__name__}.{_MODULES[kind]}")
