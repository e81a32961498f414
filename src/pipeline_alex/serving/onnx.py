"""Export to ONNX, preprocessing included, checked against torch before the file appears."""

import copy
import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import replacing
from pipeline_alex.models.weights import fixed_images
from pipeline_alex.serving.onnx_model import EMBEDDINGS, IMAGES, PROBABILITIES, open_session
from pipeline_alex.serving.torch_model import TorchModel

TOLERANCE = 1e-3  # in a probability, or in a component of an embedding
_MAX_BYTES = 2 * 10**9  # of a protobuf message


class _Exported(nn.Module):
    def __init__(self, model: TorchModel, outputs: Sequence[str]) -> None:
        super().__init__()
        # A copy, since the memory format changes rounding, and with it the cached features' keys.
        self.network = copy.deepcopy(model.network).cpu()
        self.network.to(memory_format=torch.contiguous_format)
        heads = {EMBEDDINGS: model.predictor.embeddings, PROBABILITIES: model.predictor.outputs}
        self.heads = [heads[name] for name in outputs]

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.network.features(images)
        return [head(self.network, features) for head in self.heads]


def export_onnx(model: TorchModel, out: Path) -> None:
    """For use with other code: a model with classes gives only its probabilities."""
    with replacing(out) as partial:
        write_onnx(model, partial, [PROBABILITIES if model.classes else EMBEDDINGS])
        session, images = open_session(partial), list(fixed_images(model.size, 3).numpy())
        gap = max(
            np.abs(session.run(None, {IMAGES: np.stack(x)})[0] - model.outputs_of_pixels(x)).max()
            for x in (images, images[:1])
        )
        if not gap <= TOLERANCE:
            raise PipelineError(
                f"the export differs from torch by {gap:.2g}, so it was not written."
            )
    log.info(f"wrote {out}; onnxruntime agrees with torch to {gap:.1g}")


def write_onnx(model: TorchModel, out: Path, outputs: Sequence[str]) -> None:
    if sum(weight.nbytes for weight in model.network.state_dict().values()) > _MAX_BYTES:
        raise PipelineError(
            f"{model.path} is over the 2 GB that an ONNX file can hold. Try a smaller encoder."
        )
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Exported(model, outputs).eval(),
                (fixed_images(model.size, 2),),
                input_names=[IMAGES],
                output_names=list(outputs),
                dynamic_shapes=({0: "N"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise PipelineError(
            f"{model.path} cannot be exported ({cause}). Try another encoder."
        ) from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    facts = {"classes": model.classes, **model.framing.stored()}
    if model.tag_rule:
        facts |= model.tag_rule.rule()
    program.model.metadata_props.update({name: json.dumps(value) for name, value in facts.items()})
    out.write_bytes(program.model_proto.SerializeToString())
