"""Export to ONNX, preprocessing included, checked against torch before the file appears."""

import json
import logging
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import replacing
from pipeline_alex.models.weights import fixed_images
from pipeline_alex.serving.model import Model, PredictorModule

_TOLERANCE = 1e-3


def export_onnx(model: Model, out: Path) -> None:
    module = PredictorModule(model.network, model.predictor.outputs).eval()
    module.to(memory_format=torch.contiguous_format)
    images = fixed_images(model.size, 3)
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (images[:2],),
                input_names=["images"],
                output_names=["probabilities" if model.classes else "embeddings"],
                dynamic_shapes=({0: "N"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise PipelineError(
            f"{model.path} cannot be exported ({cause}). Try another encoder."
        ) from error
    assert program is not None
    framing = {"classes": model.classes, **model.network.framing.stored()}
    if tag_rule := model.predictor.tag_rule:
        framing |= tag_rule.rule()
    program.model.metadata_props.update(
        {name: json.dumps(value) for name, value in framing.items()}
    )
    with replacing(out) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        with torch.no_grad():
            gap = max(
                np.abs(session.run(None, {"images": x.numpy()})[0] - module(x).numpy()).max()
                for x in (images, images[:1])
            )
        if not gap <= _TOLERANCE:
            raise PipelineError(
                f"the export differs from torch by {gap:.2g}, so it was not written."
            )
    log.info(f"wrote {out}; onnxruntime agrees with torch to {gap:.1g}")
