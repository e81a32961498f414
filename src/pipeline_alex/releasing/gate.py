"""What a model and a catalogue must pass, to take the place of those in service."""

from pathlib import Path

from pipeline_alex.console import log
from pipeline_alex.dataset.corrections import Correction
from pipeline_alex.dataset.history import SPLITS_LOCK, History
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.engine.runner import bring_up_to_date
from pipeline_alex.errors import PipelineError
from pipeline_alex.evaluation.compare import Verdict, compare_models
from pipeline_alex.files import digest
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.onnx_model import OnnxModel
from pipeline_alex.serving.release import Release
from pipeline_alex.text import counted
from pipeline_alex.workspace import Project


def check_not_worse(
    project: Project, folder: Path, model: Model, images: Path | None, device: str
) -> Verdict:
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
    return found.verdict


def check_not_withdrawn(folder: Path, old: Release, model: Model) -> None:
    """After a rollback, the project still has the model that was taken out."""
    held = [*old.earlier_models, old.model.digest]
    turns = [turn for turn, name in enumerate(held[:-1]) if name == model.digest]
    if turns and held[turns[-1] + 1] in held[: turns[-1]]:
        raise PipelineError(
            f"{folder} was rolled back from this project's model, and stays as it is. To update "
            f"only its catalogue, add --model {folder}. To put the model back, name it: "
            f"--model {model.path}"
        )


def check_not_behind(project: Project, folder: Path, old: Release) -> None:
    """An older checkout would take corrections and photos out of the catalogue in service."""
    released, corrections = old.entries(folder), project.corrections()
    # A pin outlasts its row, so a row that was deleted on purpose is known.
    known = correction_hashes([*corrections.rows, *(pin.row for pin in corrections.pins)])
    lacking = []
    if rows := set(released.corrections) - set(known):
        lacking.append(counted(len(rows), "correction"))
    if not project.has_images:  # or else the images are today's, whatever is checked out
        indexed = {seen.content for seen in History.read(project.root / SPLITS_LOCK).files}
        if indexed and (photos := set(released.content) - indexed - set(released.pixels)):
            lacking.append(counted(len(photos), "photo"))
    if lacking:
        raise PipelineError(
            f"the catalogue in {folder} has {' and '.join(lacking)} that this working copy has no "
            "record of, so it stays as it is. Run `git pull` and `dvc pull`, after a run and a "
            "commit where they were added. To go on without them, add --force."
        )


def correction_hashes(rows: list[Correction]) -> tuple[str, ...]:
    return tuple(digest([row.action, row.target, row.value]) for row in rows)
