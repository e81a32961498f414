"""The settings and plan that one call of Snakemake started with.

They reach its jobs through an environment variable, so every job uses the same, on any machine.
"""

import importlib
import json
import os
from pathlib import Path

from pipeline_alex.config.stored import stored_settings
from pipeline_alex.console import copied_to
from pipeline_alex.dataset.pinned_corrections import PinnedCorrections
from pipeline_alex.dataset.walk import NO_STAMP, stamp
from pipeline_alex.engine import lock
from pipeline_alex.engine.plan import Plan, make_plan
from pipeline_alex.engine.runner import make_job, run_stage
from pipeline_alex.engine.table import STAGES, SUBJOBS
from pipeline_alex.errors import PipelineError
from pipeline_alex.files import read_json, write_json
from pipeline_alex.records import Record, Stored
from pipeline_alex.tasks import checked_config
from pipeline_alex.workspace import Project

_VARIABLE = "PIPELINE_ALEX_LAUNCH"
_CORRECTIONS = "run-corrections.json"  # in the scratch folder, being too long for the variable


class Launch(Record):
    settings: Stored
    images: str  # their hash
    has_images: bool
    fingerprints: dict[str, str]
    due: list[str]
    outputs: dict[str, str]  # of each stage's rule
    # The stages that the user forced, or None until the run starts. A job cannot tell by itself,
    # since on a cluster it always has --force.
    forced: list[str] | None = None

    @classmethod
    def of(cls, plan: Plan) -> "Launch":
        return cls(
            settings=stored_settings(plan.project.config),
            images=plan.images,
            has_images=plan.has_images,
            fingerprints=plan.fingerprints,
            due=list(plan.due),
            outputs={stage: str(_output(plan, stage)) for stage in STAGES},
        )

    @classmethod
    def inherited(cls) -> "Launch | None":
        stored = os.environ.get(_VARIABLE)
        return cls.from_stored(json.loads(stored), _VARIABLE) if stored else None

    def started(self, plan: Plan, forced: list[str]) -> "Launch":
        """Call it while holding the project."""
        assert plan.corrections
        write_json(plan.project.scratch / _CORRECTIONS, plan.corrections.stored())
        return self.replace(forced=forced)

    def pass_on(self) -> None:
        os.environ[_VARIABLE] = json.dumps(self.stored())

    def project(self) -> Project:
        return Project(Path(), checked_config(self.settings, "config"))

    def run(self, rule: str, output: Path, cores: int) -> None:
        project = self.project()
        with lock.working(project.scratch, for_engine=self.forced is not None):
            if rule == "index":
                plan = make_plan(project, corrections=self._corrections(project))
            else:
                plan = make_plan(project, self.images)
            if rule in SUBJOBS:
                self._run_subjob(plan, rule, output.suffix[1:], cores)
            elif plan.fingerprints[rule] != self.fingerprints[rule]:
                raise PipelineError(f"{rule}: its inputs changed after the run began. Run again.")
            else:
                run_stage(plan, rule, cores, fresh=rule in (self.forced or ()))
            output.parent.mkdir(parents=True, exist_ok=True)
            output.touch()

    def _corrections(self, project: Project) -> PinnedCorrections | None:
        """Those that the run began with. With --no-hooks, Snakemake never tells of its start."""
        path = project.scratch / _CORRECTIONS
        stored = None if self.forced is None else read_json(path)
        return PinnedCorrections.from_stored(stored, path) if stored else None

    def _run_subjob(self, plan: Plan, rule: str, part: str, cores: int) -> None:
        stage = SUBJOBS[rule]
        work = getattr(importlib.import_module(f"pipeline_alex.stages.{stage}"), rule)
        with copied_to(plan.project.logs / f"{stage}.{part}.log"):
            job = make_job(plan, stage, cores)
            if part.isdigit():
                work(job, int(part))
            else:
                work(job)


def placeholder_folder(project: Project) -> Path:
    return project.scratch / "due"


def _output(plan: Plan, stage: str) -> Path:
    """The rule's output, which is normally the stage's marker.

    A stage can be due although its marker exists, as when one of its files is damaged. Snakemake
    would then skip it, so the rule is given a placeholder that does not exist.
    """
    marker = plan.marker(stage)
    found = stamp(marker)
    if stage not in plan.due or found == NO_STAMP:
        return marker
    return placeholder_folder(plan.project) / f"{stage}.{found[2]}"
