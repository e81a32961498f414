"""What some stages' results depend on, besides their own settings.

Each function is given the project, those settings, and the hash of the raw images.
"""

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.hashing import hash_files
from pipeline_alex.dataset.history import SPLITS_LOCK
from pipeline_alex.dataset.pins import CORRECTIONS_LOCK, applied_answers
from pipeline_alex.dataset.walk import walk
from pipeline_alex.engine.receipts import Receipt
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest, digest_file
from pipeline_alex.packing.audit import AUDIT
from pipeline_alex.workspace import Inputs, Project

THE_AUDIT, THE_ANSWERS, THE_SPLITS = "the audit", "review's answers", str(SPLITS_LOCK)
# A run writes these on its way, so the fingerprints that it plans with cannot hold them.
WRITTEN_BY_A_RUN = (THE_AUDIT, THE_ANSWERS, THE_SPLITS)


def of_index(project: Project, own: Inputs, images: str) -> Inputs:
    """The plan adds the corrections that the run began with."""
    config = project.config
    corrections = project.path(config.index.corrections)
    if not corrections.is_file() and config.index.corrections != IndexSettings().corrections:
        raise PipelineError(f"index.corrections: {corrections} does not exist. Correct the path.")
    settings = {name: value for name, value in own.settings.items() if name != "corrections"}
    return Inputs(
        settings | {"task": config.task, "seed": config.seed},
        {"images": images, THE_SPLITS: _splits_digest(project)},
    )


def with_updated_splits(project: Project, inputs: Inputs) -> Inputs:
    """For the receipt. `index` rewrites splits.lock, which must not make `index` due again."""
    if THE_SPLITS not in inputs.hashes:
        return inputs
    return Inputs(inputs.settings, {**inputs.hashes, THE_SPLITS: _splits_digest(project)})


def _splits_digest(project: Project) -> str | None:
    return digest_file(path) if (path := project.root / SPLITS_LOCK).is_file() else None


def of_train(project: Project, own: Inputs, images: str) -> Inputs:
    train = project.config.train
    start = {"start_from": _start_digest(project)} if train.start_from else {}
    digests = {name: _local_digest(project, name) for name in train.model_names}
    local = {name: found for name, found in digests.items() if found}
    return Inputs(
        {**own.settings, "seed": project.config.train_seed},
        {**start, "the model's files": digest(local) if local else None},
    )


def with_audit(project: Project, own: Inputs, images: str) -> Inputs:
    """The audit lists skipped files and review's answers, which can change with no new batch."""
    audit = project.results("pack") / AUDIT
    answers = applied_answers(project.root / CORRECTIONS_LOCK)
    hashes = {
        THE_AUDIT: digest_file(audit) if audit.is_file() else None,
        THE_ANSWERS: digest(answers) if answers else None,
    }
    return Inputs(own.settings, hashes)


def _start_digest(project: Project) -> str | None:
    path = project.start_file()
    if path and path.is_file():
        return digest_file(path)
    # The file may be deleted once the model has been trained from it.
    receipt = Receipt.read(project.results("train"))
    if receipt and receipt.inputs.settings.get("start_from") == project.config.train.start_from:
        return receipt.inputs.hashes["start_from"]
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
    contents = hash_files(folder, walk(folder).files, project.scratch / f"{digest(model)}.json")
    return digest({name: content.stored() for name, content in contents.items()})
