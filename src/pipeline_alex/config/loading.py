"""From YAML and overrides to checked settings, or to one message that says what is wrong."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from pipeline_alex.config.schema import Config
from pipeline_alex.errors import PipelineError
from pipeline_alex.text import read_text

CONFIG_FILE = Path("config/config.yaml")
Settings = dict[str, Any]  # as YAML gives them: nested, partial and not yet checked
_MOST_BYTES, _MOST_VALUES = 1_000_000, 10_000


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, and leaves numbers such as 010 or 1:30 as they were typed."""

    def construct_document(self, node: yaml.Node) -> Any:
        """Nested aliases let a few lines stand for billions of values, or for themselves."""
        waiting = [node]
        for _ in range(_MOST_VALUES):
            if isinstance(found := waiting.pop(), yaml.CollectionNode):
                waiting += (
                    found.value if isinstance(found, yaml.SequenceNode) else chain(*found.value)
                )
            if not waiting:
                return super().construct_document(node)
        raise PipelineError(f"it holds over {_MOST_VALUES:,} values, counting aliases in full")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value} is set twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor(
    "tag:yaml.org,2002:int",
    lambda _, node: int(node.value) if re.fullmatch(r"0|-?[1-9]\d*", node.value) else node.value,
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_yaml(text: str, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (PipelineError, RecursionError, ValueError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise PipelineError(f"{origin}: {cause}. Write each setting plainly.") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise PipelineError(
            f"{origin}{line}: {problem}. Correct the YAML: indent with spaces, "
            "and put single quotes around a value with odd characters."
        ) from error


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """`train.lr=0.1` and the like, as nested settings."""
    settings: Settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key:
            raise PipelineError(f"--set {assignment}: write KEY=VALUE, such as train.epochs=5.")
        # A regular expression is seldom valid YAML, and never meant as a list.
        literal = key == "index.pattern" and not text.startswith(("'", '"'))
        literal |= key == "index.table" and text.startswith("*")
        value: Any = text if literal else parse_yaml(text, f"--set {key}")
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        settings = merged(settings, value)
    return settings


def read_settings(path: Path, overrides: Mapping[str, Any] | None = None) -> tuple[Settings, str]:
    """The file's settings under the overrides, and how a message names where they are from."""
    if not path.is_file():
        raise PipelineError(
            f"{path} does not exist. Run this in a project folder, "
            "or make one with `pipeline-alex init`."
        )
    if path.stat().st_size > _MOST_BYTES:
        raise PipelineError(f"{path} is over 1 MB, which is too large for settings. Restore it.")
    settings = parse_yaml(read_text(path), path)
    if not isinstance(settings, dict):
        raise PipelineError(f"{path} holds no settings. It needs at least `images:` and `task:`.")
    origin = f"{path} with --config" if overrides else str(path)
    return merged(settings, overrides or {}), origin


def parse_config(settings: Mapping[str, Any], origin: object) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        # A union reports once for each of its members, so keep one line per key.
        problems = {}
        for problem in error.errors():
            key, text = _explain(problem)
            problems[key] = f"{origin}: {text}"
        raise PipelineError("\n".join(problems.values())) from None


def _explain(problem: Mapping[str, Any]) -> tuple[str, str]:
    key = ".".join(str(part) for part in problem["loc"] if not isinstance(part, int))
    if problem["type"] == "extra_forbidden":
        known = list(setting_names(Config))
        leaf = key.rpartition(".")[2]
        close = [name for name in known if name.rpartition(".")[2] == leaf]
        close = close or difflib.get_close_matches(key, known, 1)
        advice = f"Did you mean {close[0]}?" if close else "See docs/settings.md."
        if key in known:
            advice = "Nest it under its section, with no dots."
        return key, f"{key} is not a setting. {advice}"
    if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
        return key, f"{key} is missing. Add it."
    if problem["type"] == "value_error":
        return key, f"{key + ': ' if key else ''}{problem['ctx']['error']}"
    expected = problem["msg"].replace("Input should", "it should").split(", unable")[0]
    if problem["type"] == "model_type":
        expected = "it should be a section, with settings indented under it"
    elif problem["type"] in ("missing", "too_long", "tuple_type"):
        expected = "it should be a list of the right length, such as [height, width]"
    return key, f"{key} is {reprlib.repr(problem['input'])}, but {expected}."


def setting_names(section: type[BaseModel], prefix: str = "") -> Iterable[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from setting_names(kind, f"{prefix}{name}.")
