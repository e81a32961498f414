"""A folder per task, which owns all that is particular to it and names its `Task` as `TASK`."""

import importlib
from collections.abc import Mapping

from pipeline_alex.config.loading import parse_config
from pipeline_alex.config.schema import Config
from pipeline_alex.errors import PipelineError
from pipeline_alex.tasks.task import Task

__all__ = ["Task", "checked_config", "task_named"]


def task_named(name: str) -> Task:
    return importlib.import_module(f"{__name__}.{name}").TASK


def checked_config(settings: Mapping[str, object], origin: object) -> Config:
    """Settings that fit each other and their task, or one message that says what is wrong."""
    config = parse_config(settings, origin)
    task = task_named(config.task)
    if config.train.loss not in ("auto", *task.losses):
        raise PipelineError(
            f"{origin}: train.loss must be {' or '.join(task.losses)} for the task {task.name}."
        )
    if config_error := task.config_error(config):
        raise PipelineError(f"{origin}: {config_error}")
    return config
