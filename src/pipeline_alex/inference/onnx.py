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
from pipeline_alex.inference.model import Model

_TOLERANCE = 1e-3


def export_onnx(model: Model, out: Path) -> None:
    classifies = model.task == "classify"
    answers = model.classifier() if classifies else model.embedder()
    answers = answers.to(memory_format=torch.contiguous_format)
    # Blocks of colour rather than noise, which most encoders map to nearly one point.
    blocks = torch.rand(3, 3, 6, 6, generator=torch.Generator().manual_seed(0)) * 255
    images = (
        torch.nn.functional.interpolate(blocks, model.size).permute(0, 2, 3, 1).byte().contiguous()
    )
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                answers,
                (images[:2],),
                input_names=["images"],
                output_names=["probabilities" if classifies else "embeddings"],
                dynamic_shapes=({0: "N"},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise PipelineError(
            f"{model.path} cannot be exported ({cause}). Try another encoder."
        ) from error
    assert program is not None
    framing = {"classes": model.classes, **model.network.spec["framing"]}
    program.model.metadata_props.update(
        {name: json.dumps(value) for name, value in framing.items()}
    )
    with replacing(out) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(partial, providers=["CPUExecutionProvider"])
        with torch.no_grad():
            gap = max(
                np.abs(session.run(None, {"images": x.numpy()})[0] - answers(x).numpy()).max()
                for x in (images, images[:1])
            )
        if not gap <= _TOLERANCE:
            raise PipelineError(
                f"the export differs from torch by {gap:.2g}, so it was not written."
            )
    log.info(f"wrote {out}; onnxruntime agrees with torch to {gap:.1g}")
