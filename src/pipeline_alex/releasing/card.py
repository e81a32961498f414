"""The model card: what a release does, how well, and where it came from."""

import os
import re

from pipeline_alex.matching.assignment import MIN_CALIBRATED_ITEMS
from pipeline_alex.serving.catalogue_index import CatalogueIndex
from pipeline_alex.serving.release import ModelOrigin, Release
from pipeline_alex.serving.torch_model import TorchModel
from pipeline_alex.text import counted
from pipeline_alex.workspace import Project

CARD = "MODEL_CARD.md"
_MEANINGS = {
    "catalogue_recall_at_1": "the nearest photo of another variant shows the same item",
    "recall_at_1": "the same, among the test photos alone",
    "map_at_r": "how near the top all of an item's other test photos come",
    "top1": "the likeliest class is right",
    "image_f1": "the F1 of a photo's tags",
    "accuracy": "this column's value is right",
}


def origin_of(model: TorchModel) -> ModelOrigin:
    """The settings are left out, since they hold paths. So does the name of a local encoder."""
    names = (tower.encoder.name for tower in model.spec.towers)
    is_hub_name = re.compile(r"([\w-]+/)?[\w.:-]+").fullmatch
    encoders = [name if is_hub_name(name) else os.path.basename(name.rstrip("/")) for name in names]
    trained = model.provenance
    return ModelOrigin(
        encoders=list(dict.fromkeys(encoders)),
        git_commit=trained.git_commit if trained else None,
        data_fingerprint=trained.data_fingerprint if trained else None,
        versions=trained.versions if trained else {},
    )


def model_card(release: Release, index: CatalogueIndex, project: Project) -> str:
    model, origin = release.model, release.model.origin
    height, width = model.framing.size
    catalogue = f"{counted(len(index.entries), 'photo')}, {counted(len(index.labels), 'label')}"
    facts = {
        "Released": release.date,
        "Catalogue": catalogue,
        "The catalogue's columns": ", ".join(index.columns),
        "Classes or tags": f"{len(model.classes):,}, listed in release.json"
        if model.classes
        else "",
        "Photos are resized to": f"{width} wide and {height} high ({model.framing.resize})",
        "Encoders": ", ".join(origin.encoders),
        "Hash of model.pt": model.digest,
        "Git commit from before it was trained": origin.git_commit,
        "Hash of the training data": origin.data_fingerprint,
        "Trained with": ", ".join(f"{name} {v}" for name, v in origin.versions.items()),
    }
    lines = [
        f"# {_escaped(project.root.resolve().name)}, release {release.name}",
        "",
        f"This model {project.task.purpose}. To use it, run in this folder, in a new environment:",
        "",
        "```sh",
        "pip install -r requirements.txt",
        "pipeline-alex serve --model .",
        f"pipeline-alex {project.task.commands[0]} --model .",
        "```",
        "",
        "## Scores",
        "",
        *_score_lines(release),
        "",
        "## Limits",
        "",
        *(f"- {limit}" for limit in _limits(release, index)),
        "",
        "## Provenance",
        "",
        *(f"- {name}: {_escaped(value)}" for name, value in facts.items() if value),
    ]
    return "\n".join(lines) + "\n"


def _score_lines(release: Release) -> list[str]:
    if not release.scores:
        return ["There were too few held-out photos to score it on."]
    lines = [
        f"Measured on {release.model_date}, on test photos that the model has not learnt from.",
        "",
        "| score | value | 95% interval | photos scored | meaning |",
        "|---|---|---|---|---|",
    ]
    for name, score in release.scores.items():
        kind = (
            "accuracy" if name.startswith("accuracy_") else name.removeprefix("query_to_gallery_")
        )
        lines.append(
            f"| {_escaped(name)} | {score.value:.3f} | {score.low:.3f} to {score.high:.3f} "
            f"| {score.images:,} | {_MEANINGS.get(kind, '')} |"
        )
    return lines


def _limits(release: Release, index: CatalogueIndex) -> list[str]:
    limits = ["The scores and probabilities hold for photos like those of the catalogue."]
    if not release.model.seen_file:
        limits.append("It has no record of its training photos, so its scores may be too high.")
    assigner = index.matching.assigner if index.matching else None
    if release.model.classes:
        limits.append("It answers with its own classes or tags, whatever the photo shows.")
    elif not assigner:
        limits.append("It gives only cosines, and cannot `assign`: too few items had two photos.")
    elif assigner.calibrated_items < MIN_CALIBRATED_ITEMS:
        limits.append(
            f"It was calibrated on only {counted(assigner.calibrated_items, 'item')}, so "
            "`assign` calls every photo `unsure`, except copies of the catalogue's."
        )
    return limits


def _escaped(text: str) -> str:
    """Users' text stays text in Markdown."""
    return re.sub(r"[\\`*<>&|\[\]]", r"\\\g<0>", " ".join(text.split()))
