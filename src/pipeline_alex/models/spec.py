"""All that settles a network's shape, so that a model file rebuilds it with no other help."""

from pydantic import Field

from pipeline_alex.config.schema import TaskName
from pipeline_alex.images.decode import StoredFraming
from pipeline_alex.records import Record, Stored

Size = tuple[int, int]  # height, width
# The most values that a new model keeps of one feature map, which is pooled down to that.
CONV_MAP_VALUES = 40_000
VIT_MAP_VALUES = 100_000  # which keeps every patch
COARSE_MAP_VALUES = 16384  # of a first layer, and in a network that has no linear probe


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
    layers: list[int | None]  # a feature map for each number, and the pooled output for None
    root: bool  # whether feature maps get a signed square root (power normalisation)
    unit: bool  # whether each feature source is L2-normalised
    grid_numbers: int = Field(gt=0)  # the most values kept of one feature map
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
    # For each feature map, the channels and spatial positions that it is projected to.
    mixed: list[tuple[int, int] | None] | None = None
