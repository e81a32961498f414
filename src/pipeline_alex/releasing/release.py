"""Putting a model and today's catalogue into a release folder."""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import torch

from pipeline_alex.console import log
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.errors import PipelineError
from pipeline_alex.evaluation.compare import held_out_scores, seen_photos
from pipeline_alex.files import digest, write_json, write_text
from pipeline_alex.models.encode import network_chunk_size
from pipeline_alex.packing.originals import entry_pixels
from pipeline_alex.releasing.card import CARD, model_card, origin_of
from pipeline_alex.releasing.catalogue import changes_in_words, describe_catalogue, write_catalogue
from pipeline_alex.releasing.folder import ignore_in_git, put_in_place, staging_in
from pipeline_alex.releasing.gate import (
    check_not_behind,
    check_not_withdrawn,
    check_not_worse,
    correction_hashes,
)
from pipeline_alex.releasing.package import write_package
from pipeline_alex.serving.catalogue_index import CatalogueIndex
from pipeline_alex.serving.model import Model
from pipeline_alex.serving.onnx import TOLERANCE, write_onnx
from pipeline_alex.serving.onnx_model import EMBEDDINGS, PROBABILITIES, OnnxModel
from pipeline_alex.serving.release import (
    MANIFEST,
    HeldOutScore,
    Release,
    ReleasedModel,
    checked_file,
    is_release,
    name_by_content,
)
from pipeline_alex.serving.torch_model import TorchModel
from pipeline_alex.text import counted
from pipeline_alex.training.seen import save_seen
from pipeline_alex.workspace import Project

_CHECKED_PHOTOS = 32


def release(
    project: Project,
    model: Model,
    folder: Path,
    images: Path | None,
    device: str,
    *,
    force: bool,
    is_named: bool = False,
) -> None:
    """`images` are labelled photos to score on, in place of the project's test split.

    `is_named` says that the user chose this model, and did not just leave it to the default.
    """
    if model.digest is None:
        raise PipelineError(f"{model.path} was replaced while it was read. Run this again.")
    if model.task != project.config.task:
        raise PipelineError(
            f"{model.path} was trained to {model.task}, and this project's task is "
            f"{project.config.task}. Release it from its own project."
        )
    if not project.has_images:
        make_plan(project, dry=True)  # which refuses batches that the corrections have outdated
    with staging_in(folder) as staging:
        old, today = _release_in(folder, force), date.today().isoformat()
        kept = old if old and old.model.digest == model.digest else None
        if old and old.model.task != model.task:
            raise PipelineError(
                f"{folder} holds a release that was trained to {old.model.task}, and this "
                f"project's task is {model.task}. Name another folder."
            )
        if old and not force:
            check_not_behind(project, folder, old)
            if not kept:
                verdict = check_not_worse(project, folder, model, images, device)
                if verdict == "same" and not is_named:
                    check_not_withdrawn(folder, old, model)
        corrections = correction_hashes(project.corrections().rows)
        scores = kept.scores if kept else _scores(model, images, device)
        index = describe_catalogue(project, model, folder, kept)
        entries_file, photos_file = write_catalogue(index, corrections, model, staging, folder, old)
        released = kept.model if kept else _write_model(model, staging)
        name = f"{model.digest[:8]}-{digest([entries_file, photos_file])[:8]}"
        new = Release(
            name=name,
            date=old.date if old and old.name == name else today,
            model=released,
            model_date=kept.model_date if kept else today,
            scores=scores,
            fitted_matching=None if index.matching is model.matching else index.matching,
            entries_file=entries_file,
            photos_file=photos_file,
            earlier_models=_earlier_models(old, model.digest),
        )
        write_json(staging / MANIFEST, new.stored(), indent=1)
        if not kept:
            _check_agreement(OnnxModel(staging), model, index)
        write_text(staging / CARD, model_card(new, index, project))
        write_package(staging)
        if folder.resolve().is_relative_to(project.root.resolve()):
            ignore_in_git(staging, folder)
        outcome = _outcome(folder, old, staging, new)
        put_in_place(staging, folder, new)
    log.info(outcome)


def _earlier_models(old: Release | None, model: str) -> tuple[str, ...]:
    if not old:
        return ()
    return old.earlier_models + (() if old.model.digest == model else (old.model.digest,))


def _release_in(folder: Path, force: bool) -> Release | None:
    if not is_release(folder):
        return None
    try:
        old = Release.read(folder)
        for name in old.files:
            checked_file(folder, name)
    except PipelineError as error:
        if force:
            return None
        raise PipelineError(f"{error} To replace it with no comparison, add --force.") from error
    return old


def _scores(model: Model, images: Path | None, device: str) -> dict[str, HeldOutScore]:
    try:
        return held_out_scores(model, images, device)
    except PipelineError as error:
        if images:
            raise
        log.warning(f"the model card will have no scores, since {error}")
        return {}


def _write_model(model: Model, staging: Path) -> ReleasedModel:
    if isinstance(model, OnnxModel):
        released = model.release.model
        for name in filter(None, (released.onnx_file, released.seen_file)):
            shutil.copyfile(checked_file(model.path, name), staging / Path(name).name)
        return released
    assert isinstance(model, TorchModel)
    log.info("exporting the model to ONNX")
    outputs = [EMBEDDINGS, PROBABILITIES] if model.classes else [EMBEDDINGS]
    write_onnx(model, staging / "model.onnx", outputs)
    if seen := seen_photos(model):
        save_seen(seen, staging / "seen.npz")
    return ReleasedModel(
        digest=str(model.digest),
        task=model.spec.task,
        classes=model.classes,
        framing=model.framing,
        batch_size=network_chunk_size(model.spec, torch.device("cpu")),
        calibration=model.calibration,
        origin=origin_of(model),
        onnx_file=name_by_content(staging / "model.onnx"),
        seen_file=name_by_content(staging / "seen.npz") if seen else None,
    )


def _check_agreement(released: OnnxModel, model: Model, index: CatalogueIndex) -> None:
    """On photos from all over the catalogue."""
    entries = index.entries[:: -(-len(index.entries) // _CHECKED_PHOTOS)]
    photos = [entry_pixels(index.root, entry, model.framing) for entry in entries]
    gaps = [np.abs(released.embed(photos) - model.embed(photos)).max()]
    if model.classes:
        gaps.append(np.abs(released.outputs(photos) - model.outputs(photos)).max())
    if not (gap := np.max(gaps)) <= TOLERANCE:
        raise PipelineError(
            f"under ONNX Runtime, {model.path} gives outputs that differ by {gap:.2g}, so it was "
            "not released. Try another encoder, or other versions of torch and onnxruntime."
        )
    log.info(
        f"the release agrees with {model.path} to {gap:.1g}, on {counted(len(photos), 'photo')}"
    )


def _outcome(folder: Path, old: Release | None, staging: Path, new: Release) -> str:
    if old and old.name == new.name:
        return f"{folder} is up to date: release {new.name}"
    entries = new.entries(staging)
    catalogue = f"a catalogue of {counted(len(entries.label), 'photo')}"
    if not old:
        return f"{folder} now holds release {new.name}, with {catalogue}"
    model = "the same model" if old.model.digest == new.model.digest else "another model"
    return (
        f"{folder} now holds release {new.name}, in place of {old.name}: {model}, and {catalogue} "
        f"({changes_in_words(old.entries(folder), entries)})"
    )
