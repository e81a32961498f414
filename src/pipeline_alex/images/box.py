"""A part of an image."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline_alex.errors import PipelineError


class Box(NamedTuple):
    """In pixels of the upright image, from its top left corner."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def of(cls, given: str | Sequence[float]) -> "Box":
        """From four numbers, or from text such as `10,20,300,400`."""
        try:
            return cls(*map(float, given.split(",") if isinstance(given, str) else given))
        except (TypeError, ValueError):
            raise PipelineError(
                f"the box {given!r:.80} must be four numbers, in pixels: x,y,width,height."
            ) from None
