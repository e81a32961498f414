"""What a project's own Snakefile and scripts call, until `pipeline-alex upgrade` replaces them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline_alex.config.loading import Settings
from pipeline_alex.console import log
from pipeline_alex.engine import job, resources, snakemake
from pipeline_alex.project.templates import edited_scripts

_RULES = ("index", "pack", "mean", "labels", "train", "evaluate")  # that such a Snakefile has


class Engine(snakemake.Engine):
    def __init__(self, workflow: Any, config: Settings, ancient: Callable[[str], str]) -> None:
        super().__init__(workflow, config, ancient)
        for script in edited_scripts(Path()) if workflow.is_main_process else ():
            log.warning(
                f"{script} was edited, which makes no stage due, and `dvc repro` never runs it. "
                f"To run it: snakemake --cores 8 --forcerun {Path(script).stem}"
            )

    def everything(self) -> list[str]:
        return [self.done(rule) for rule in _RULES if rule != "index" or self.launch.has_images]

    @property
    def pack_threads(self) -> int:  # type: ignore[override]
        return resources.pack_threads(self.settings, on_cluster=False)

    @property
    def train_threads(self) -> int:  # type: ignore[override]
        return resources.train_threads(self.settings, on_cluster=False)


def run_job(snakemake: Any) -> None:
    job.run_job(snakemake.rule, snakemake.output[0], snakemake.threads)
