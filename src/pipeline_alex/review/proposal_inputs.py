"""All that a task is shown before it proposes. The network is opened only if it is needed."""

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.dataset.corrections import CHECK, CONFIRM, SAMPLE, Correction, spelling
from pipeline_alex.dataset.proposals import FEWEST_SAMPLED, MOST_DRAWN
from pipeline_alex.dataset.splits import name_hash
from pipeline_alex.evaluation.baselines import encoder_features
from pipeline_alex.metrics.arrays import Integers, Mask
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.packing.packed import Packed
from pipeline_alex.probe.fit import ProbeFitter
from pipeline_alex.probe.reduction import Basis, reduce_features
from pipeline_alex.probe.sources import sources_of
from pipeline_alex.probe.text import class_name_embeddings, has_text_encoder, outside_classes
from pipeline_alex.probe.trained import ProjectModel
from pipeline_alex.tasks.proposing import LabelledFeatures, ProposalInputs
from pipeline_alex.training.snapshots import MODEL
from pipeline_alex.training.start import feature_cache
from pipeline_alex.workspace import Project

_MOST_SAMPLED = 400  # which settles a score to within five points
_BASIS_IMAGES, _MOST_UNFITTED = 1000, 20_000


def proposal_inputs(project: Project, data: Packed, answers: list[Correction]) -> ProposalInputs:
    checkpoint = Checkpoint.read(project.results("train") / MODEL)
    model = ProjectModel(project, data, checkpoint, feature_cache(project, anywhere=True))
    train, val, features = data["train"], data["val"], _features(model)
    count = len(features) - len(val)
    paths = train.paths[:count] + val.paths
    settled = {row.target for row in answers if row.action in (CONFIRM, SAMPLE)}
    labelled = LabelledFeatures(
        paths=paths,
        labels=np.append(train.labels[:count], val.labels),
        variants=np.append(train.variants[:count], val.variants + len(train)),
        features=features,
        settled=np.array([spelling(path) in settled for path in paths], bool),
    )
    calibration = model.checkpoint.calibration or {}
    return ProposalInputs(
        data,
        labelled,
        model.outputs,
        calibration,
        answers,
        _drawn(project, data, answers),
        _outside_classes(model),
    )


def _features(model: ProjectModel) -> Tensor:
    """Of train's first images and of val, as the encoders gave them before any tuning."""
    project, data, choice = model.project, model.data, model.checkpoint.choice
    train, val, most = data["train"], data["val"], project.config.train.fit_images
    if not model.checkpoint.spec.projection:
        # A net that learnt from these labels has no other features, and will hide some issues.
        encode = encoder_features(model.network, model.cache)
        features = torch.cat([encode(train, min(most, _MOST_UNFITTED)), encode(val, len(val))])
        return Basis.fit(features[:_BASIS_IMAGES])(features)
    if choice and not project.config.train.start_from:
        reduction = ProbeFitter(project, data, model.cache).reduction(choice)
    else:  # the published encoders may not be at hand
        reduction = reduce_features(
            model.network, model.cache, {train: most}, {val: None}, has_labels=True
        )
    return torch.cat([reduction.of("train"), reduction.of("val")])


def _outside_classes(model: ProjectModel) -> Mask:
    """The unlabelled images that none of `index.classes` describes."""
    project, data, choice = model.project, model.data, model.checkpoint.choice
    if project.config.index.classes and choice and len(data.unlabelled):
        for number, source in enumerate(sources_of(model.network)):
            if source.layer is None and has_text_encoder(project, source.model):
                names = class_name_embeddings(project, source.model, data.names)
                blocks = model.cache.features(model.network, data.unlabelled)
                return outside_classes(torch.cat([b[number] @ names.T for b in blocks])).numpy()
    return np.zeros(len(data.unlabelled), bool)


def _drawn(project: Project, data: Packed, answers: list[Correction]) -> Integers:
    """A draw by name, so that it is the same whatever has been answered since."""
    if not data.learns_from_unlabelled:
        return np.empty(0, np.int64)
    asked = {row.target for row in answers if row.action in (SAMPLE, CHECK)}
    share = min(MOST_DRAWN, max(project.config.index.test, 2 * FEWEST_SAMPLED / data.images))
    paths, seed = data.unlabelled.paths, project.config.seed + 2
    draws = sorted((name_hash(path, seed) / 2**64, row) for row, path in enumerate(paths))
    rows = [row for draw, row in draws if draw < share and spelling(paths[row]) not in asked]
    return np.array(rows[: max(0, _MOST_SAMPLED - len(asked))], np.int64)
