"""Comparing a model with the one in service, before it takes that one's place."""

from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.engine.runner import bring_up_to_date
from pipeline_alex.errors import PipelineError
from pipeline_alex.evaluation.compare import compare_models
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.onnx_model import OnnxModel
from pipeline_alex.workspace import Project


def check_not_worse(
    project: Project, folder: Path, model: Model, images: Path | None, device: str
) -> None:
    """A comparison that cannot be made refuses too."""
    if not images and project.has_images and "pack" in make_plan(project).due:
        bring_up_to_date(project, "pack")  # so that the catalogue is today's
    try:
        found = compare_models(OnnxModel(folder), model, images, device)
    except PipelineError as error:
        raise PipelineError(
            f"the new model cannot be compared with the one in {folder}, which stays as it is: "
            f"{error} To release it with no comparison, add --force."
        ) from error
    log.info("\n".join(found.lines()))
    if found.verdict == "worse":
        score = found.scores[found.lead]
        raise PipelineError(
            f"{model.path} is worse than the model in {folder}, by more than noise: {found.lead} "
            f"is {score.b:.4f}, against {score.a:.4f}. The release stays as it is. To replace it "
            f"all the same, add --force. To update only its catalogue, add --model {folder}."
        )
