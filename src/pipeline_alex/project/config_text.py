"""config.yaml as `init` writes it: every setting, with its meaning, the chosen ones first."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from pipeline_alex.config.schema import Config, Section

_ALWAYS_FIRST = {
    *("size", "model", "epochs", "lr", "batch_size", "device", "precision", "strategy", "workers")
}
_COMMENT_COLUMN = 28


def config_text(config: Config, chosen: Mapping[str, Any], heading: str) -> str:
    return "\n".join([f"# {heading}", *_lines(config, chosen, "")]) + "\n"


def _lines(section: Section, chosen: Mapping[str, Any], indent: str) -> Iterator[str]:
    fields, values = type(section).model_fields, section.model_dump(mode="json")
    names = [name for name in fields if name != "demo"]
    rest: list[str] = []
    if "epochs" in names:  # only train is long enough to need sorting
        rest = [name for name in names if name not in chosen and name not in _ALWAYS_FIRST]
        names = [name for name in names if name not in rest] + rest
    for name in names:
        if rest and name == rest[0]:
            yield f"\n{indent}# The rest are at their defaults."
        inner = getattr(section, name)
        if not isinstance(inner, Section):
            line = f"{indent}{name}: {as_yaml(values[name])}"
            yield f"{line:{_COMMENT_COLUMN}} # {fields[name].description}"
        elif type(inner).model_fields:
            yield f"{indent}{name}:" if indent else f"\n{name}:"
            yield from _lines(inner, chosen.get(name) or {}, indent + "  ")


def as_yaml(value: Any) -> str:
    if isinstance(value, str) and value[:1].isdigit():  # DVC would read 1e3 as a number
        return yaml.safe_dump(value, default_style='"', width=1 << 20).strip()
    return yaml.safe_dump(
        [value], default_flow_style=True, width=1 << 20, allow_unicode=True, sort_keys=False
    ).strip()[1:-1]
