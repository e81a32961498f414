"""Where Snakemake's `script:` does not suit rules that come installed, and has no setting."""

from collections.abc import AsyncIterator
from typing import Any

from snakemake.jobs import Job
from snakemake.persistence import PersistenceBase
from snakemake.script import PythonScript

from pipeline_alex.engine.table import HELPERS, STAGES


def adapt_snakemake() -> None:
    _ignore_code_changes({*STAGES, *HELPERS})
    _quote_the_interpreter()


def _ignore_code_changes(rules: set[str]) -> None:
    """Installing the package makes each script newer than every result, yet nothing is due.

    `--rerun-triggers` would turn this off for the user's own rules too.
    """
    older_outputs = Job.outputs_older_than_script_or_notebook
    code_changed = PersistenceBase.code_changed

    async def older_unless_ours(job: Any) -> AsyncIterator[str]:
        if job.rule.name not in rules:
            async for output in older_outputs(job):
                yield output

    def changed_unless_ours(persistence: Any, job: Any, file: Any = None) -> Any:
        return () if job.rule.name in rules else code_changed(persistence, job, file)

    Job.outputs_older_than_script_or_notebook = older_unless_ours
    PersistenceBase.code_changed = changed_unless_ours


def _quote_the_interpreter() -> None:
    """Or no script would start from an environment with a space in its path."""
    execute = PythonScript._execute_cmd

    def quoted(script: Any, command: str, **options: Any) -> Any:
        return execute(script, command.replace("{py_exec}", "{py_exec:q}"), **options)

    PythonScript._execute_cmd = quoted
