"""What the Snakefile and the scripts under workflow/scripts call."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pipeline_alex.config.loading import check_config
from pipeline_alex.console import copied_to, front_door, log
from pipeline_alex.errors import PipelineError
from pipeline_alex.machine import usable_cores
from pipeline_alex.stages import lock
from pipeline_alex.stages.inputs import STAGES, UPSTREAM
from pipeline_alex.stages.plan import make_plan, needed_for
from pipeline_alex.stages.project import Project
from pipeline_alex.stages.runner import make_job, run_stage, withdraw_due

# Only the main process knows what the user forced: a cluster job always runs with --force.
_FORCED = "PIPELINE_ALEX_FORCED"


class Engine:
    """The plan, in the terms that rules need."""

    def __init__(
        self, workflow: Any, config: dict[str, Any], ancient: Callable[[str], str]
    ) -> None:
        self._workflow, self._ancient, self._held = workflow, ancient, ExitStack()
        with front_door():
            self.project = Project.open(overrides=config)
            self.plan = make_plan(self.project)
        self.settings = self.project.config
        # Jobs get the settings as they were at the start, however the file is edited meanwhile.
        config.update(self.settings.model_dump(mode="json"))
        if workflow.is_main_process:
            for notice in self.plan.notices:
                log.warning(notice)
            withdraw_due(self.plan, [s for s in self.plan.due if self.plan.marker(s).exists()])

    @property
    def _forced(self) -> list[str]:
        """Snakemake knows this only once the Snakefile has been read."""
        asked = self._workflow.dag_settings
        names = set(map(str, [*asked.forcerun, *(asked.targets if asked.forcetargets else ())]))
        return [s for s in STAGES if asked.forceall or names & {s, self.done(s)}]

    def start(self) -> None:
        with front_door():
            self._held.enter_context(lock.running(self.project.scratch))
        os.environ[_FORCED] = " ".join(self._forced)

    def finish(self) -> None:
        self._held.close()

    def done(self, stage: str) -> str:
        return str(self.plan.marker(stage))

    def everything(self) -> list[str]:
        return [self.done(stage) for stage in STAGES if stage != "index" or self.plan.has_images]

    def inputs(self, stage: str) -> Callable[[object], list[str]]:
        """File times mean nothing after `dvc pull`, so only a forced stage sets off the next."""
        return lambda wildcards: [
            self.done(name)
            if set(self._forced) & set(needed_for([name]))
            else self._ancient(self.done(name))
            for name in UPSTREAM[stage]
            if name != "index" or self.plan.has_images or "pack" in self.plan.due
        ]

    def part(self, number: object = "{part}") -> str:
        return str(self.project.scratch / "parts" / f"{self.plan.fingerprints['pack']}.{number}")

    def parts(self) -> list[str]:
        jobs = self.settings.pack.jobs
        scattered = jobs > 1 and "pack" in self.plan.due
        return [self.part(number) for number in range(jobs)] if scattered else []

    @property
    def pack_threads(self) -> int:
        return max(1, usable_cores() // self.settings.pack.jobs)

    @property
    def train_threads(self) -> int:
        return self.settings.train.threads or usable_cores()

    def gpus(self, stage: str) -> int:
        train = self.settings.train
        return 0 if train.device != "cuda" else train.workers if stage == "train" else 1


def run_job(snakemake: Any) -> None:
    """The body of every rule's script."""
    with front_door():
        project = Project(Path(), check_config(snakemake.config, "config"))
        stage, (output,) = snakemake.rule, snakemake.output
        with lock.working(project.scratch, for_engine=_FORCED in os.environ):
            plan = make_plan(project, None if stage == "index" else snakemake.params.images)
            if stage == "pack_part":
                from pipeline_alex.stages.pack import pack_part

                with copied_to(Path(snakemake.log[0])):
                    pack_part(
                        make_job(plan, "pack", snakemake.threads), int(snakemake.wildcards.part)
                    )
                Path(output).touch()
            elif plan.images != snakemake.params.images or str(plan.marker(stage)) != output:
                raise PipelineError(f"{stage}: its inputs changed after the run began. Run again.")
            else:
                fresh = stage in os.environ.get(_FORCED, "").split()
                run_stage(plan, stage, snakemake.threads, fresh=fresh)
