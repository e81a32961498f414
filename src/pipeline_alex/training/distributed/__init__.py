"""How workers share a model. `Single` says what a strategy does; the others override parts."""

from pipeline_alex.config.schema import ELASTIC, TrainSettings
from pipeline_alex.training.distributed.ddp import DataParallel
from pipeline_alex.training.distributed.elastic import Elastic
from pipeline_alex.training.distributed.group import ProcessGroup
from pipeline_alex.training.distributed.single import Single


def make_strategy(settings: TrainSettings, group: ProcessGroup) -> Single:
    if settings.strategy in ELASTIC:
        return Elastic(group, settings.tau, settings.beta)
    return DataParallel(group) if group.size > 1 else Single(group)
