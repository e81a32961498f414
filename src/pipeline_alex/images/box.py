"""A part of an image."""

from typing import NamedTuple


class Box(NamedTuple):
    """In pixels of the upright image, from its top left corner."""

    x: float
    y: float
    width: float
    height: float
