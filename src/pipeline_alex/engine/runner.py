"""Running stages: only what is due, with a log, a receipt and a line in runs.jsonl."""

import importlib
import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

from pipeline_alex.console import copied_to, log
from pipeline_alex.engine import dvc, lock, receipts
from pipeline_alex.engine.inputs import with_updated_splits
from pipeline_alex.engine.plan import Plan, make_plan
from pipeline_alex.engine.receipts import Receipt
from pipeline_alex.engine.table import STAGES, needed_for
from pipeline_alex.machine import usable_cores
from pipeline_alex.versioning import repair_dvc_lock
from pipeline_alex.workspace import Job, Project


def bring_up_to_date(
    project: Project, target: str, *, fresh: bool = False, cores: int | None = None
) -> None:
    """Run a stage, and first those that it reads, where they are due."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        _run_stages(project, target, fresh, cores)
        return
    from pipeline_alex.training.launch import assist_torchrun, dismiss_torchrun

    if int(os.environ["RANK"]) > 0:  # only rank 0 runs the stages; the others join it to train
        assist_torchrun()
    else:
        _run_stages(project, target, fresh, cores)
        dismiss_torchrun()


def _run_stages(project: Project, target: str, fresh: bool, cores: int | None) -> None:
    with lock.running(project.scratch), lock.working(project.scratch):
        repair_dvc_lock(project.root)
        is_dvc_stage = dvc.is_running(target)
        plan = dvc.plan_for(project, target) if is_dvc_stage else make_plan(project)
        for notice in plan.notices:
            log.warning(notice)
        if target == "index":
            # DVC always calls `index`. With their markers gone, it finds the due stages' folders
            # changed, and so runs them.
            for stage in plan.due:
                receipts.withdraw_markers(project.results(stage))
            project.results("index").mkdir(parents=True, exist_ok=True)
        # These are run here if the project's dvc.yaml lists them later.
        earlier = STAGES[target].after if is_dvc_stage else ()
        for stage in needed_for([*earlier, target]):
            forced = fresh and stage == target
            if stage in plan.due or forced:
                if is_dvc_stage and stage not in (*earlier, target):
                    dvc.refuse_if_skipped(plan, stage, target)
                run_stage(plan, stage, cores, fresh=forced)
            elif stage == target:
                log.info(f"{stage} is up to date. To redo it: pipeline-alex {stage} --fresh")
        if is_dvc_stage:
            dvc.check_settings_unchanged(project, target)


def make_job(plan: Plan, stage: str, cores: int | None, *, fresh: bool = False) -> Job:
    folder = plan.project.results(stage)

    def start_writing() -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        receipts.withdraw(folder)
        return folder

    plan.check_images_for(stage)
    return Job(
        project=plan.project,
        revision=STAGES[stage].revision,
        inputs=plan.inputs(stage),
        upstream=plan.upstream(stage),
        corrections=plan.corrections,
        cores=min(cores or usable_cores(), usable_cores()),
        fresh=fresh,
        has_result=Receipt.read(folder) is not None,
        start_writing=start_writing,
    )


def run_stage(plan: Plan, stage: str, cores: int | None, *, fresh: bool = False) -> None:
    folder, logs = plan.project.results(stage), plan.project.logs
    with copied_to(logs / f"{stage}.log"):
        reason = "forced" if fresh else plan.work_due(stage)
        if reason is None and (receipt := Receipt.read(folder)):
            log.info(f"{stage}: its inputs are as before, so nothing is redone")
            receipt.replace(images=plan.images).issue(folder, plan.fingerprints[stage])
            return
        job = make_job(plan, stage, cores, fresh=fresh)
        work = getattr(importlib.import_module(f"pipeline_alex.stages.{stage}"), stage)
        log.info(f"{stage}: {reason}")
        started = time.monotonic()
        receipts.remove_partial_files(folder)
        result = work(job)
        line = {
            "stage": stage,
            "reason": reason,
            "seconds": round(time.monotonic() - started, 3),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        with (logs / "runs.jsonl").open("a") as runs:
            runs.write(json.dumps(line) + "\n")
        Receipt(
            revision=job.revision,
            settings=with_updated_splits(plan.project, job.inputs).stored(),
            upstream=dict(job.upstream),
            result=result,
            images=plan.images,
            files=receipts.file_sizes(folder),
            hashes=receipts.file_hashes(folder, STAGES[stage].deletable),
        ).issue(folder, plan.fingerprints[stage])
