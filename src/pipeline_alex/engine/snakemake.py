"""The plan, in the terms that the rules under workflow/rules need. Making it only reads."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from pipeline_alex.config.loading import Settings
from pipeline_alex.console import front_door, log
from pipeline_alex.engine import lock, resources
from pipeline_alex.engine.launch import Launch, placeholder_folder
from pipeline_alex.engine.plan import make_plan
from pipeline_alex.engine.table import STAGES, SUBJOBS, needed_for
from pipeline_alex.installed import WORKFLOW_SOURCE
from pipeline_alex.workspace import Project

Handler = Callable[[object], object]  # Snakemake passes it the log's path
_OPTIONS_WITHOUT_JOBS = re.compile(
    r"--((d3)?dag|(rule|file)graph|lint|list|(detailed-)?summary|unlock)|-[lSD]$"
)


class Engine:
    """The `engine` that the rules, and a project's Snakefile, refer to."""

    def __init__(self, workflow: Any, config: Settings, ancient: Callable[[str], str]) -> None:
        self._workflow, self._ancient, self._held = workflow, ancient, ExitStack()
        with front_door():
            # On a cluster, each job reads the Snakefile again, perhaps hours later.
            if not workflow.is_main_process and (inherited := Launch.inherited()):
                self.launch, self.project = inherited, inherited.project()
            else:
                self.project = Project.open(overrides=config)
                self.plan = make_plan(self.project, dry=_runs_no_jobs(workflow))
                self.launch = Launch.of(self.plan)
                self.launch.pass_on()
                for notice in self.plan.notices:
                    log.warning(notice)
        self.settings = self.project.config
        config.update(self.settings.model_dump(mode="json"))  # for the user's own rules

    def hold_project_while_running(self) -> None:
        """Snakemake keeps one handler of each kind, so the user's is joined to ours."""
        handlers = {"onstart": self.start, "onsuccess": self.finish, "onerror": self.finish}
        for name, ours in handlers.items():
            _join_handlers(self._workflow, name, ours)

    def start(self) -> None:
        if self.launch.forced is not None:  # a job of a run that already holds the project
            return
        with front_door():
            for stage in self._forced:
                self.plan.check_images_for(stage)
            self._held.enter_context(lock.running(self.project.scratch))
        self._held.callback(shutil.rmtree, placeholder_folder(self.project), ignore_errors=True)
        # Snakemake records a rule's inputs. The next run has no parts among them, and would rerun
        # the rule for that difference.
        for stage in filter(self.parts, set(SUBJOBS.values())):
            output = self._workflow.get_rule(stage).output[0]
            self._held.callback(self._workflow.persistence.cleanup_metadata, output)
        self.launch = self.launch.started(self.plan, self._forced)
        self.launch.pass_on()

    def finish(self) -> None:
        self._held.close()

    def conda(self, wildcards: object) -> str | None:
        """With `--sdm conda`: an existing environment that has the package installed."""
        return "pipeline-alex" if self._uses_conda else None

    def script(self, name: str) -> Callable[..., str]:
        """The command that runs a file of workflow/scripts.

        Snakemake's `script:` would rerun every rule after an install, which makes the scripts newer
        than the results. It also fails if the path of Python has a space.
        """
        python = "python" if self._uses_conda else sys.executable
        path = WORKFLOW_SOURCE / "workflow" / "scripts" / name

        # Snakemake reruns nothing for a change in a parameter that is a function of the output.
        def command(wildcards: object, output: list[str], threads: int) -> str:
            # With -P, a script such as evaluate.py cannot shadow a module of the same name.
            return shlex.join([python, "-P", str(path), str(output[0]), str(threads)])

        return command

    def done(self, stage: str) -> str:
        return self.launch.outputs[stage]

    def everything(self) -> list[str]:
        return [self.done(stage) for stage in STAGES if stage != "index" or self.launch.has_images]

    def inputs(self, stage: str) -> Callable[[object], list[str]]:
        """File times mean nothing after `dvc pull`, so they count only after a forced stage."""

        def marker(name: str) -> str:
            follows_forced_stage = set(self._forced) & set(needed_for([name]))
            return self.done(name) if follows_forced_stage else self._ancient(self.done(name))

        needs_index = self.launch.has_images or "pack" in self.launch.due
        reads = [name for name in STAGES[stage].reads if name != "index" or needs_index]
        return lambda wildcards: [marker(name) for name in (*reads, *STAGES[stage].after)]

    def part(self, number: object = "{part}", stage: str = "pack") -> str:
        """The output of one of the jobs that a stage is spread over."""
        name = f"{self.launch.fingerprints[stage]}.{number}"
        return os.path.join(self.project.scratch, "parts", name)

    def parts(self, stage: str = "pack") -> list[str]:
        jobs = getattr(self.settings, stage).jobs
        can_run = self.launch.has_images or not STAGES[stage].needs_images
        scattered = jobs > 1 and stage in self.launch.due and can_run
        return [self.part(number, stage) for number in range(jobs)] if scattered else []

    def pack_threads(self, wildcards: object) -> int:
        return resources.pack_threads(self.settings, on_cluster=self._workflow.non_local_exec)

    def train_threads(self, wildcards: object) -> int:
        return resources.train_threads(self.settings, on_cluster=self._workflow.non_local_exec)

    def gpus(self, stage: str) -> int:
        return resources.gpus(self.settings, stage)

    def memory(self, megabytes: int) -> Callable[[object], int]:
        """`megabytes` for the work itself, plus what the list of images takes."""
        return lambda wildcards: megabytes + resources.megabytes_for_images(self.project)

    def pack_memory(self, megabytes: int) -> Callable[[object, int], int]:
        """As `memory`, plus the batches that are being written."""
        return lambda wildcards, threads: (
            self.memory(megabytes)(wildcards)
            + resources.megabytes_for_batches(self.settings, threads)
        )

    @property
    def _uses_conda(self) -> bool:
        return "conda" in map(str, self._workflow.deployment_settings.deployment_method)

    @property
    def _forced(self) -> list[str]:
        """Snakemake knows this only once the Snakefile has been read."""
        asked = self._workflow.dag_settings
        names = set(map(str, [*asked.forcerun, *(asked.targets if asked.forcetargets else ())]))
        return [s for s in STAGES if asked.forceall or names & {s, self.done(s)}]


def _runs_no_jobs(workflow: Any) -> bool:
    """Snakemake tells a Snakefile of a dry run, but not of --dag, --lint and the like."""
    return workflow.output_settings.dryrun or any(map(_OPTIONS_WITHOUT_JOBS.match, sys.argv[1:]))


def _join_handlers(workflow: Any, name: str, ours: Callable[[], None]) -> None:
    register = getattr(workflow, name)

    def register_after_ours(theirs: Handler) -> None:
        def both(log: object) -> None:
            ours()
            theirs(log)

        register(both)

    register(lambda log: ours())
    setattr(workflow, name, register_after_ours)
