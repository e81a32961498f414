"""What each script under workflow/scripts calls."""

from pathlib import Path

from pipeline_alex.console import front_door
from pipeline_alex.engine.launch import Launch
from pipeline_alex.errors import PipelineError
from pipeline_alex.machine import spare_garbage_collection


def run_job(rule: str, output: str, cores: int) -> None:
    spare_garbage_collection()
    with front_door():
        if (launch := Launch.inherited()) is None:
            raise PipelineError(f"this is for Snakemake to call. Run `pipeline-alex {rule}`.")
        launch.run(rule, Path(output), cores)
