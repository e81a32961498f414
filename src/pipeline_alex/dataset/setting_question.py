"""An error that one setting resolves. `init` and `inspect` put it to the user as a question."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from pipeline_alex.errors import PipelineError

SettingValue = str | list[str] | bool | None


class SettingOption(NamedTuple):
    key: str
    value: SettingValue
    hint: str = ""

    @property
    def written(self) -> str:
        """As YAML."""
        return _as_yaml(self.value)

    @property
    def assignment(self) -> str:
        return f"{self.key}={self.written}"


class SettingQuestion(PipelineError):
    """The likeliest option comes first. With `takes_several`, their values may form a list."""

    def __init__(
        self, text: str, options: Sequence[SettingOption], takes_several: bool = False
    ) -> None:
        super().__init__(text, options, takes_several)
        self.text, self.options, self.takes_several = text, options, takes_several

    def __str__(self) -> str:
        heading = "Set this:" if len(self.options) == 1 else "Set one of these:"
        return "\n".join([f"{self.text} {heading}", *(f"  {line}" for line in self.lines())])

    def lines(self) -> list[str]:
        settings = [f"{option.key}: {option.written}" for option in self.options]
        width = min(48, max(map(len, settings)))
        return [
            f"{setting:{width}}   # {option.hint}" if option.hint else setting
            for setting, option in zip(settings, self.options, strict=True)
        ]


def _as_yaml(value: SettingValue) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    is_word = isinstance(value, str) and re.fullmatch(r"[^\W\d]([\w ./-]*\w)?", value)
    if is_word and str(value).lower() not in ("null", "true", "false", "yes", "no", "on", "off"):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
