"""Typed records that read and write their own stored form.

A field that is added later has a default, and is stored only when it has another value. So adding
it changes no stored file and no hash, and what was stored without it still opens.
"""

from collections.abc import Collection
from dataclasses import fields
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from pipeline_alex.errors import PipelineError

Stored = dict[str, Any]  # on its way to or from a file, and nowhere else


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    @classmethod
    def from_stored(cls, stored: object, origin: object) -> Self:
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            problem = error.errors()[0]
            field = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                raise PipelineError(
                    f"{origin} holds {field}, which this version does not know. "
                    "Upgrade pipeline-alex."
                ) from None
            raise PipelineError(
                f"{origin} is damaged ({field}: {problem['msg']}). Restore it, or make it again."
            ) from None

    def stored(self) -> Stored:
        return self.model_dump(exclude_defaults=True)

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def stored_fields(instance: Any, format_1: Collection[str]) -> Stored:
    """The same for a dataclass, whose first format stored some fields even at their defaults."""
    return {
        field.name: getattr(instance, field.name)
        for field in fields(instance)
        if field.name in format_1 or getattr(instance, field.name) != field.default
    }
