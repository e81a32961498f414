"""The encoders that need no download. A new one is a file beside this one, and a line here."""

from pipeline_alex.errors import PipelineError
from pipeline_alex.models.encoders.bn_inception import BNInception
from pipeline_alex.models.encoders.classic import AlexNet, ConvNet, RawPixels
from pipeline_alex.models.encoders.encoder import Encoder
from pipeline_alex.models.encoders.request import Request
from pipeline_alex.models.encoders.speedrun import Speedrun
from pipeline_alex.models.spec import Size
from pipeline_alex.records import Record, Stored

BUILT_IN: dict[str, type[Encoder]] = {
    "alexnet": AlexNet,
    "bn_inception": BNInception,
    "convnet": ConvNet,
    "linear": RawPixels,
    "speedrun": Speedrun,
}


class BuiltInDetails(Record):
    dropout: float
    maxout: int
    width: float


def rebuild(name: str, details: Stored, size: Size) -> Encoder:
    if min(size) < BUILT_IN[name].smallest:
        raise PipelineError(
            f"train.model: {name} needs {BUILT_IN[name].smallest} pixels a side or more, and gets "
            f"{size[0]}×{size[1]}. Raise pack.size or train.augment.crop."
        )
    return BUILT_IN[name](size, **dict(BuiltInDetails.from_stored(details, f"the model's {name}")))


def recognises(request: Request) -> bool:
    return request.name in BUILT_IN


def open_new(request: Request) -> tuple[Encoder, Record]:
    details = BuiltInDetails(
        **request.settings.model_dump(include=set(BuiltInDetails.model_fields))
    )
    return rebuild(request.name, details.stored(), request.size), details
