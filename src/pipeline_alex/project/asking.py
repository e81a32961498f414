"""Detecting the layout. What is ambiguous is asked at a terminal, or else as a command to paste."""

import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline_alex.config.loading import Settings, merged, parse_assignments
from pipeline_alex.config.schema import listed
from pipeline_alex.dataset.detect import DETECTED
from pipeline_alex.dataset.scan import DatasetScan
from pipeline_alex.dataset.setting_question import SettingOption, SettingQuestion
from pipeline_alex.errors import PipelineError
from pipeline_alex.project.suggest import check_before_sizing
from pipeline_alex.tasks import task_named

_MOST_QUESTIONS = 10


def settled_layout(
    images: Path,
    asked: Settings,
    assignments: list[str],
    command: list[str],
    project: Path | None = None,
) -> tuple[Settings, DatasetScan]:
    """The settings, with `--set` and the detected layout merged in, and the scan of the images."""
    scans = []

    def read(assignments: list[str]) -> None:
        config = check_before_sizing(merged(asked, parse_assignments(assignments)), "--set")
        kind = task_named(config.task).label_kind
        scans.append(DatasetScan(images, config.index, kind, project, offline=True))
        scans[-1].parsed_names  # noqa: B018  reading it raises any question

    settings = merged(asked, parse_assignments(_with_answers(read, command, assignments)))
    scan = scans[-1]
    found = scan.detected.settings.model_dump(include=set(DETECTED), exclude_defaults=True)
    settings["index"] = {**(settings.get("index") or {}), **found}
    return settings, replace(scan, offline=False) if scan.settings.download else scan


def _with_answers(
    read: Callable[[list[str]], object], command: list[str], assignments: list[str]
) -> list[str]:
    """The `--set` assignments, with answers added until `read` of them raises no question."""
    assignments, asked = list(assignments), []
    is_terminal = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
    for _ in range(_MOST_QUESTIONS):
        try:
            read(assignments)
            break
        except SettingQuestion as question:
            answer = _ask(question) if is_terminal else question.options[0]
            if answer.assignment in assignments:
                raise
            assignments.append(answer.assignment)
            asked.append(question)
        except PipelineError as error:
            if asked and not is_terminal:
                raise PipelineError(f"{asked[0]}\nThe first would stop too: {error}") from None
            raise
    if asked and not is_terminal:
        raise PipelineError(
            "\n".join(map(str, asked))
            + "\nThis command takes the first choice. Change it if that is wrong:\n  "
            + _command_line(command, assignments)
        )
    return assignments


def _command_line(command: list[str], assignments: list[str]) -> str:
    words = ["pipeline-alex", *command]
    for assignment in assignments:
        if assignment.startswith("task=") and "--task" in words:
            words[words.index("--task") + 1] = assignment.removeprefix("task=")
        else:
            words += ["--set", assignment]
    return shlex.join(words)


def _ask(question: SettingQuestion) -> SettingOption:
    lines = [f"  {number}. {line}" for number, line in enumerate(question.lines(), 1)]
    print(question.text, *lines, sep="\n", file=sys.stderr)
    several = ", or several" if question.takes_several else ""
    while True:
        print(f"Type its number{several}: ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise PipelineError("no answer was given, and nothing has been changed.")
        options = {str(number): option for number, option in enumerate(question.options, 1)}
        chosen = [options.get(word) for word in line.replace(",", " ").split()]
        if chosen and all(chosen) and (len(chosen) == 1 or question.takes_several):
            return _combined([option for option in chosen if option])


def _combined(options: Sequence[SettingOption]) -> SettingOption:
    if len(options) == 1:
        return options[0]
    values = (option.value for option in options if not isinstance(option.value, bool))
    names = [name for value in values for name in listed(value)]
    return SettingOption(options[0].key, list(dict.fromkeys(names)))
