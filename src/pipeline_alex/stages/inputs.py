"""Everything that can change a stage's result: its code, its settings and the files they name."""

from pathlib import Path
from typing import Any

from pipeline_alex.config.schema import IndexSettings, flattened, results_settings
from pipeline_alex.data.hashing import hash_files
from pipeline_alex.data.walk import walk
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, digest_file
from pipeline_alex.stages.project import Project
from pipeline_alex.stages.receipts import read_receipt

# Raise a stage's number with any change to the code that changes that stage's results.
REVISIONS = {"index": 1, "pack": 1, "mean": 1, "labels": 1, "train": 1, "evaluate": 1}
UPSTREAM = {
    "index": (),
    "pack": ("index",),
    "mean": ("pack",),
    "labels": ("pack",),
    "train": ("pack", "mean", "labels"),
    "evaluate": ("pack", "mean", "train"),
}
STAGES = tuple(UPSTREAM)
# Settings of this form hold a hash of files, and are reported as "changed".
CONTENT = "content of "


def stage_settings(project: Project, stage: str, images: str) -> dict[str, Any]:
    config = project.config
    settings = flattened(results_settings(getattr(config, stage)))
    if stage == "index":
        corrections = project.path(settings.pop("corrections"))
        if not corrections.is_file() and config.index.corrections != IndexSettings().corrections:
            raise PipelineError(f"index.corrections: {corrections} does not exist. Mend the path.")
        settings |= {
            "task": config.task,
            "seed": config.seed,
            CONTENT + "images": images,
            CONTENT + "corrections": digest_file(corrections) if corrections.is_file() else None,
        }
    elif stage == "train":
        settings["seed"] = config.train_seed
        if config.train.start_from:
            settings[CONTENT + "start_from"] = _start_digest(project)
        names = config.train.model_names
        local = {name: found for name in names if (found := _local_digest(project, name))}
        settings[CONTENT + "the model's files"] = digest(local) if local else None
    elif stage == "evaluate":
        # The report lists what was set aside, which can change while the batches do not.
        audit = project.results("pack") / "audit.json"
        settings[CONTENT + "the audit"] = digest_file(audit) if audit.is_file() else None
    return settings


def start_file(project: Project) -> Path | None:
    """Where `train.start_from` is now. A snapshot moves to the archive when a new run starts."""
    if not project.config.train.start_from:
        return None
    path = project.path(project.config.train.start_from)
    if path.resolve() == (project.results("train") / "model.pt").resolve():
        raise PipelineError(
            f"train.start_from is {path}, which training replaces. "
            "Name a snapshot, or copy the model elsewhere and name the copy."
        )
    if path.is_file() or path.parent.name != "snapshots":
        return path
    return next(project.archive.glob(f"*/snapshots/{path.name}"), path)


def _start_digest(project: Project) -> str:
    path = start_file(project)
    if path and path.is_file():
        return digest_file(path)
    receipt = read_receipt(project.results("train"))
    if receipt and receipt.settings.get("start_from") == project.config.train.start_from:
        return str(receipt.settings[CONTENT + "start_from"])
    raise PipelineError(f"train.start_from: {path} does not exist. Name a snapshot or a model.pt.")


def _local_digest(project: Project, model: str) -> str | None:
    """The hash of a model folder, or of the project's own module that defines an encoder."""
    if ":" in model:
        module = project.root / model.partition(":")[0].replace(".", "/")
        files = (module.with_suffix(".py"), module / "__init__.py")
        return next((digest_file(file) for file in files if file.is_file()), None)
    folder = project.path(model)
    if not (folder / "config.json").is_file():
        return None
    return digest(hash_files(folder, walk(folder).files, project.scratch / f"{digest(model)}.json"))
