"""Whether there are enough labels to validate on."""

from pipeline_alex.config.schema import TrainSettings
from pipeline_alex.errors import PipelineError
from pipeline_alex.packing.packed import Packed

_MIN_VAL_IMAGES = 100  # with fewer, the unlabelled images are a better guide than val is.


def can_fit(settings: TrainSettings) -> bool:
    return settings.fit and settings.has_pretrained_encoder and not settings.start_from


def lacks_val(data: Packed, settings: TrainSettings) -> bool:
    """Whether there are too few labels to compare encoders by, to tune, and to calibrate."""
    if {"train", "val"} & set(data.lacking):
        if not can_fit(settings):
            raise PipelineError(
                "too few images have a label to train this model. Until more have, set "
                "train.model to auto or a pretrained encoder, with train.fit and no start_from."
            )
        return True
    is_mostly_unlabelled = data.learns_from_unlabelled and 2 * len(data.unlabelled) > data.images
    return can_fit(settings) and is_mostly_unlabelled and len(data["val"]) < _MIN_VAL_IMAGES
