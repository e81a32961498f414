"""Opening whatever a user names as a model."""

import shutil
from collections.abc import Collection
from pathlib import Path

from pipeline_alex.config.loading import CONFIG_FILE
from pipeline_alex.errors import PipelineError, explained_imports
from pipeline_alex.files import replacing
from pipeline_alex.serving.model import Model
from pipeline_alex.versioning import commit_of, copy_from_commit, settings_in_commit
from pipeline_alex.workspace import SCRATCH, Project

OWN_MODEL = Path("results/train/model.pt")
_FETCHED = Path(SCRATCH, "models")  # a folder for each commit
_MOST_FETCHED = 2  # since `compare` takes two


def open_model(path: Path, device: str = "auto", trust: Collection[str] = ()) -> Model:
    """A model file, or a release folder, which needs no torch."""
    if path.is_dir():
        from pipeline_alex.serving.onnx_model import OnnxModel

        return OnnxModel(path, device)
    if not path.exists():
        raise PipelineError(
            f"{path} does not exist. Train a model first, or in a clone run `dvc pull pack train`."
            if path == OWN_MODEL
            else f"{path} does not exist. Name a model file, a release, or a git revision."
        )
    with explained_imports():
        from pipeline_alex.serving.torch_model import TorchModel

    return TorchModel(path, device, trust)


def open_named_model(name: Path | None, device: str, trust: Collection[str] | None) -> Model:
    """For a command, which may also name a git revision. None is this project's model."""
    path, trust = model_path(name), trust or ()
    if path != name and CONFIG_FILE.is_file():
        trust = [*trust, *Project.open().config.train.model_names]
    return open_model(path, device, trust)


def model_path(name: Path | None) -> Path:
    if name is None:
        return OWN_MODEL
    if name.exists() or not (CONFIG_FILE.is_file() and (commit := commit_of(Path(), str(name)))):
        return name
    path = _FETCHED / commit[:12] / OWN_MODEL.name
    if not path.is_file():
        _check_recorded(str(name), commit)
        with replacing(path) as partial:
            copy_from_commit(Path(), commit, OWN_MODEL, partial)
    path.parent.touch()
    by_last_use = sorted(_FETCHED.iterdir(), key=lambda folder: folder.stat().st_mtime_ns)
    for folder in by_last_use[:-_MOST_FETCHED]:
        shutil.rmtree(folder)
    return path


def _check_recorded(name: str, commit: str) -> None:
    """Snakemake leaves dvc.lock as it was, and so a commit can name an earlier run's model."""
    lock = settings_in_commit(Path(), commit, Path("dvc.lock"))
    recorded = lock.get("stages", {}).get("train", {}).get("params", {}).get(str(CONFIG_FILE))
    settings = settings_in_commit(Path(), commit, CONFIG_FILE)
    if recorded is None or recorded.get("train") != settings.get("train"):
        lacks = "records no model" if recorded is None else "has a model of other train settings"
        raise PipelineError(
            f"the dvc.lock of {name} {lacks}, so `dvc repro` was not run before that commit. "
            "Name another revision, or a model in results/archive."
        )
