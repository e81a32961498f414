"""Checks that keep dvc.lock accurate.

DVC runs one stage at a time, and records it with the settings that it finds once the stage ends.
"""

import os

from pipeline_alex.engine.plan import Plan, make_plan
from pipeline_alex.engine.receipts import Receipt
from pipeline_alex.errors import PipelineError
from pipeline_alex.workspace import Project

_REMEDY = "All finished work is kept. Run `dvc repro` again."


def is_running(stage: str) -> bool:
    """Whether DVC called this command, as its own stage of the same name."""
    return os.environ.get("DVC_STAGE", "").rpartition(":")[2] == stage


def plan_for(project: Project, stage: str) -> Plan:
    """Later stages use the images that `index` saw, even if more have arrived since."""
    indexed = Receipt.read(project.results("index"))
    if indexed and stage != "index" and project.has_images:
        return make_plan(project, indexed.images)
    return make_plan(project)


def refuse_if_skipped(plan: Plan, stage: str, target: str) -> None:
    """Redoing an earlier stage here would change files that DVC has already recorded."""
    if reason := plan.work_due(stage):
        raise PipelineError(
            f"{target} stops, because {stage} is due ({reason}) and DVC has passed it. {_REMEDY}"
        )


def check_settings_unchanged(project: Project, stage: str) -> None:
    if Project.open(project.root).config != project.config:
        raise PipelineError(
            f"config/config.yaml was changed while {stage} ran, so DVC would record settings "
            f"that the result was not made with. {_REMEDY}"
        )
