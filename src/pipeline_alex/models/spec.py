"""All that settles a network's shape, so that a model file rebuilds it with no other help."""

from pydantic import Field

from pipeline_alex.config.schema import TaskName
from pipeline_alex.images.decode import StoredFraming
from pipeline_alex.records import Record, Stored

Size = tuple[int, int]  # height, width
# For new models. Grids that are mixed can be finer, and a ViT's are then kept whole.
GRID_NUMBERS, MIXED_PYRAMID_NUMBERS, MIXED_PATCH_NUMBERS = 16384, 40_000, 100_000


class EncoderSpec(Record):
    kind: str  # built-in, own, timm or transformers
    name: str
    details: Stored  # the kind's own record

    @property
    def is_own(self) -> bool:
        return self.kind == "own"


class TowerSpec(Record):
    encoder: EncoderSpec
    grey: bool
    layers: list[int | None]  # a grid for each number, and the pooled output for None
    root: bool  # whether grids are square-rooted
    unit: bool  # whether each view has length 1
    grid_numbers: int = Field(gt=0)  # most numbers kept of one layer
    size: tuple[int, int] | None = None  # that the crop is scaled to, with antialiasing
    cut: bool = False  # whether the encoder ends at the last layer that is read


class NetworkSpec(Record):
    task: TaskName
    framing: StoredFraming
    crop: tuple[int, int]
    padded: bool  # whether training's crops can pass the border
    classes: list[str]
    mirror_average: bool
    towers: list[TowerSpec]
    projection: int  # its width, or 0 for none
    head: int  # likewise
    mixed: list[tuple[int, int] | None] | None = None  # the channels and cells kept of each view
