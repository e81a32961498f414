"""How workers share a model. `Single` says what a strategy does; the others override parts."""

from pipeline_alex.config.schema import ELASTIC, TrainSettings
from pipeline_alex.training.distributed.ddp import DataParallel
from pipeline_alex.training.distributed.elastic import Elastic
from pipeline_alex.training.distributed.single import Single
from pipeline_alex.training.distributed.team import Team


def make_strategy(settings: TrainSettings, team: Team) -> Single:
    if settings.strategy in ELASTIC:
        return Elastic(team, settings.tau, settings.beta)
    return DataParallel(team) if team.size > 1 else Single(team)
