"""The model that training starts from when it fits no linear probe."""

from pathlib import Path

import torch

from pipeline_alex.config.schema import FeatureSource
from pipeline_alex.console import log
from pipeline_alex.errors import PipelineError
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.network import Network
from pipeline_alex.models.weights import load_weights, weights_of
from pipeline_alex.probe.networks import NetworkFactory


def untrained_model(factory: NetworkFactory) -> Checkpoint:
    """The encoder's first weights, under a random head."""
    sources = list(factory.config.train.views or [FeatureSource(model=factory.encoder_names[0])])
    network = factory.network(sources, head=factory.objective.head_width(), for_probe=False)
    return Checkpoint(spec=network.spec, weights=weights_of(network))


def model_from(path: Path, factory: NetworkFactory) -> Checkpoint:
    """Another run's model. Its head is kept if the task and the classes are the same."""
    other, config, objective = Checkpoint.read(path), factory.config, factory.objective
    old = other.spec
    if old.framing.size != factory.data.framing.size or old.crop != factory.crop:
        raise PipelineError(
            f"train.start_from: {path} was trained at pack.size {list(old.framing.size)} "
            f"with a crop of {list(old.crop)}. Use the same."
        )
    encoders = [tower.encoder for tower in other.network(config.train.model_names, path).each_tower]
    keeps_head = (old.task, old.classes) == (config.task, objective.classes)
    head = old.head if keeps_head else objective.head_width()
    torch.manual_seed(config.train_seed)
    spec = factory.spec(old.towers, old.projection, head).replace(mixed=old.mixed)
    network = Network(spec, encoders)
    kept = {k: w for k, w in other.weights.items() if keeps_head or not k.startswith("head.")}
    load_weights(network, kept, strict=False)
    log.info(f"train: starting from the model in {path}{'' if keeps_head else ', new head'}")
    return Checkpoint(spec=spec, weights=weights_of(network), choice=other.choice)
