"""Running stages: only what is due, with a log, a receipt and a line in runs.jsonl."""

import importlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from pipeline_alex.console import copied_to, log
from pipeline_alex.errors import PipelineError
from pipeline_alex.machine import usable_cores
from pipeline_alex.stages import lock, receipts
from pipeline_alex.stages.inputs import REVISIONS, stage_settings
from pipeline_alex.stages.plan import Plan, make_plan, needed_for
from pipeline_alex.stages.project import Job, Project
from pipeline_alex.stages.versioning import mend_dvc_lock


def run(project: Project, target: str, *, fresh: bool = False, cores: int | None = None) -> None:
    """Bring a stage, and those that it reads, up to date."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        _run_alone(project, target, fresh, cores)
        return
    from pipeline_alex.training.launch import assist_torchrun, dismiss_torchrun

    if int(os.environ["RANK"]):
        assist_torchrun()
    else:
        _run_alone(project, target, fresh, cores)
        dismiss_torchrun()


def _run_alone(project: Project, target: str, fresh: bool, cores: int | None) -> None:
    with lock.running(project.scratch), lock.working(project.scratch):
        mend_dvc_lock(project.root)
        plan = make_plan(project)
        for notice in plan.notices:
            log.warning(notice)
        if target == "index":
            # DVC calls this every time, and then finds the folders of the due stages changed.
            withdraw_due(plan, plan.due)
            project.results("index").mkdir(parents=True, exist_ok=True)
        for stage in needed_for([target]):
            forced = fresh and stage == target
            if stage in plan.due or forced:
                run_stage(plan, stage, cores, fresh=forced)
            elif stage == target:
                log.info(f"{stage} is up to date. To redo it: pipeline-alex {stage} --fresh")


def withdraw_due(plan: Plan, stages: Iterable[str]) -> None:
    for stage in stages:
        receipts.withdraw_markers(plan.project.results(stage))


def make_job(plan: Plan, stage: str, cores: int | None, *, fresh: bool = False) -> Job:
    project = plan.project
    settings = stage_settings(project, stage, plan.images)
    cores = min(cores or usable_cores(), usable_cores())
    folder = project.results(stage)
    return Job(project, folder, REVISIONS[stage], settings, plan.upstream(stage), cores, fresh)


def run_stage(plan: Plan, stage: str, cores: int | None, *, fresh: bool = False) -> None:
    job = make_job(plan, stage, cores, fresh=fresh)
    logs = plan.project.root / "logs"
    with copied_to(logs / f"{stage}.log"):
        reason = "forced" if fresh else plan.work_due(stage)
        if reason is None and (receipt := receipts.read_receipt(job.folder)):
            log.info(f"{stage}: its inputs are as before, so nothing is redone")
            receipts.issue(
                job.folder, replace(receipt, images=plan.images), plan.fingerprints[stage]
            )
            return
        if stage in ("index", "pack") and not plan.project.images.exists():
            raise PipelineError(f"{stage} needs the raw images. Put them at {plan.project.images}.")
        log.info(f"{stage}: {reason}")
        started = time.monotonic()
        function = getattr(importlib.import_module(f"pipeline_alex.stages.{stage}"), stage)
        job.folder.mkdir(parents=True, exist_ok=True)
        receipts.withdraw(job.folder)
        result = function(job)
        line = {
            "stage": stage,
            "reason": reason,
            "seconds": round(time.monotonic() - started, 3),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        with (logs / "runs.jsonl").open("a") as runs:
            runs.write(json.dumps(line) + "\n")
        files = receipts.file_sizes(job.folder)
        receipt = receipts.Receipt(
            job.revision, job.settings, job.upstream, result, plan.images, files
        )
        receipts.issue(job.folder, receipt, plan.fingerprints[stage])
