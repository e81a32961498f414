"""config.yaml as `init` writes it: what it chose, and the few settings that people change."""

from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from pipeline_alex.config.schema import Config, Section

# `dvc exp run -S` can only change a key that the file has.
_ALWAYS = {
    *("images", "task", "seed", "index", "index.val", "index.test", "pack", "pack.size", "train"),
    *("train.model", "train.epochs", "train.lr", "train.batch_size", "train.device"),
    *("train.precision", "train.strategy", "train.workers"),
}
_COMMENT_COLUMN = 28


def config_text(config: Config, chosen: Mapping[str, Any], heading: str) -> str:
    rest = "# Every other setting is at its default. pipeline-alex's docs/settings.md lists them."
    return "\n".join([f"# {heading}", rest, *_lines(config, chosen, "")]) + "\n"


def _lines(section: Section, chosen: Mapping[str, Any], prefix: str) -> Iterator[str]:
    values, indent = section.model_dump(mode="json"), "  " * prefix.count(".")
    for name, field in type(section).model_fields.items():
        if name not in chosen and prefix + name not in _ALWAYS:
            continue
        if isinstance(inner := getattr(section, name), Section):
            yield f"{indent}{name}:" if indent else f"\n{name}:"
            yield from _lines(inner, chosen.get(name) or {}, f"{prefix}{name}.")
            continue
        is_block = isinstance(values[name], dict) and bool(values[name])
        line = f"{indent}{name}:" + ("" if is_block else f" {as_yaml(values[name])}")
        yield f"{line:{_COMMENT_COLUMN}} # {field.description}"
        if is_block:
            yield from (f"{indent}  {as_yaml(k)}: {as_yaml(v)}" for k, v in values[name].items())


def as_yaml(value: Any) -> str:
    if isinstance(value, str) and value[:1].isdigit():  # DVC would read 1e3 as a number
        return yaml.safe_dump(value, default_style='"', width=1 << 20).strip()
    return yaml.safe_dump(
        [value], default_flow_style=True, width=1 << 20, allow_unicode=True, sort_keys=False
    ).strip()[1:-1]
