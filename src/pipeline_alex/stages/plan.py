"""Which stages are due, and why. Both engines and `status` ask here, so they always agree."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline_alex.config.schema import DEMO_IMAGES
from pipeline_alex.data.survey import NoImages
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import digest
from pipeline_alex.stages.inputs import CONTENT, REVISIONS, STAGES, UPSTREAM, stage_settings
from pipeline_alex.stages.project import Project
from pipeline_alex.stages.receipts import marker, read_receipt
from pipeline_alex.text import counted

_REASONS_SHOWN = 6


@dataclass
class Plan:
    project: Project
    images: str  # the hash of the raw images
    has_images: bool = True
    notices: list[str] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)
    due: dict[str, str] = field(default_factory=dict)  # stage: why

    def marker(self, stage: str) -> Path:
        return marker(self.project.results(stage), self.fingerprints[stage])

    def upstream(self, stage: str) -> dict[str, str]:
        """What the stages before this one have made."""
        receipts = {name: read_receipt(self.project.results(name)) for name in UPSTREAM[stage]}
        return {name: receipt.result for name, receipt in receipts.items() if receipt}

    def work_due(self, stage: str) -> str | None:
        """Why this stage's files are not what it would make from its inputs as they are now."""
        folder = self.project.results(stage)
        receipt = read_receipt(folder)
        if receipt is None:
            started = folder.is_dir() and any(folder.iterdir())
            return "the last run did not finish" if started else "not run yet"
        settings = stage_settings(self.project, stage, self.images)
        reasons = changes(receipt.settings, settings)
        if receipt.revision != REVISIONS[stage]:
            reasons.append("a new version of pipeline-alex changes its results")
        if damage := receipt.damaged_file(folder):
            reasons.append(damage)
        made = self.upstream(stage)
        if newer := [name for name, result in made.items() if receipt.upstream[name] != result]:
            reasons.append(f"new results from {', '.join(newer)}")
        if len(reasons) > _REASONS_SHOWN:
            reasons[_REASONS_SHOWN:] = [counted(len(reasons) - _REASONS_SHOWN, "more change")]
        return "; ".join(reasons) or None


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """A setting that only one side knows came with a new version, and changes nothing itself."""
    return [
        f"{name.removeprefix(CONTENT)} changed"
        if name.startswith(CONTENT)
        else f"{name} {old[name]} -> {value}"
        for name, value in new.items()
        if name in old and old[name] != value
    ]


def needed_for(targets: Iterable[str]) -> list[str]:
    needed = set(targets)
    for stage in reversed(STAGES):
        if stage in needed:
            needed.update(UPSTREAM[stage])
    return [stage for stage in STAGES if stage in needed]


def make_plan(project: Project, images: str | None = None) -> Plan:
    """`images` is the raw images' hash, where the caller has it already."""
    plan = Plan(project, images) if images else _look_at_images(project)
    for stage in STAGES:
        settings = stage_settings(project, stage, plan.images)
        settings.pop(CONTENT + "the audit", None)  # it follows from what is upstream
        above = [plan.fingerprints[name] for name in UPSTREAM[stage]]
        plan.fingerprints[stage] = digest([stage, REVISIONS[stage], settings, above])
        waits_for = [name for name in UPSTREAM[stage] if name in plan.due]
        if reason := plan.work_due(stage):
            plan.due[stage] = reason
        elif waits_for:
            plan.due[stage] = f"if {' or '.join(waits_for)} gives new results"
        elif not plan.marker(stage).is_file():
            plan.due[stage] = "only its marker is missing"
        if stage == "pack" and not plan.has_images:
            _do_without_images(plan)
    return plan


def _look_at_images(project: Project) -> Plan:
    config, notices = project.config, []
    if config.demo and config.images == DEMO_IMAGES and not project.images.exists():
        from pipeline_alex.data.demo import write_catalogue

        write_catalogue(project.images)
    elif config.demo and config.images != DEMO_IMAGES:
        notices.append(
            "These are the demo's small settings, which will give a poor model of real images. "
            f"For settings that suit them: pipeline-alex init DIR --images {config.images} "
            f"--task {config.task}"
        )
    try:
        return Plan(project, project.survey.digest(REVISIONS["index"]), notices=notices)
    except NoImages:
        packed = read_receipt(project.results("pack"))
        if packed is None:
            raise
    notice = f"There are no raw images at {project.images}, so the packed batches are used as is."
    return Plan(project, packed.images, has_images=False, notices=[notice])


def _do_without_images(plan: Plan) -> None:
    """With whole batches of the right fingerprint, the index is not needed."""
    same = read_receipt(plan.project.results("pack"))
    whole = same and not plan.work_due("pack")
    if whole and plan.marker("pack").is_file():
        plan.due.pop("index", None)
        plan.due.pop("pack", None)
    elif not whole or plan.work_due("index"):
        stage = "index" if whole else "pack"
        raise PipelineError(
            f"{stage} is due ({plan.due[stage]}), but there are no raw images at "
            f"{plan.project.images}. Put them there, `dvc pull`, or undo the change."
        )
