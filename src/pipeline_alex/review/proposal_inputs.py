"""All that a task is shown before it proposes. The network is opened only if it is needed."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.dataset.corrections import CHECK, CONFIRM, SAMPLE, Correction, spelling
from pipeline_alex.dataset.proposals import FEWEST_SAMPLED, MOST_DRAWN
from pipeline_alex.dataset.splits import name_hash
from pipeline_alex.evaluation.baselines import encoder_features
from pipeline_alex.evaluation.running import all_outputs
from pipeline_alex.metrics.arrays import Integers
from pipeline_alex.models.checkpoint import Checkpoint
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Packed, Split
from pipeline_alex.probe.fit import ProbeFitter
from pipeline_alex.probe.reduction import Basis, reduce_features
from pipeline_alex.tasks.proposing import LabelledFeatures, ProposalInputs
from pipeline_alex.training.snapshots import MODEL
from pipeline_alex.training.start import feature_cache
from pipeline_alex.workspace import Project

_MOST_SAMPLED = 400  # which settles a score to within five points
_BASIS_IMAGES, _MOST_UNFITTED = 1000, 20_000


def proposal_inputs(project: Project, data: Packed, answers: list[Correction]) -> ProposalInputs:
    model = _Model(project, data)
    train, val, features = data["train"], data["val"], model.features()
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
        data, labelled, model.outputs, calibration, answers, _drawn(project, data, answers)
    )


class _Model:
    def __init__(self, project: Project, data: Packed) -> None:
        self.project, self.data, self.settings = project, data, project.config.train
        self.path, self.cache = (
            project.results("train") / MODEL,
            feature_cache(project, anywhere=True),
        )
        self.checkpoint = Checkpoint.read(self.path)

    @cached_property
    def network(self) -> Network:
        network = self.checkpoint.network(self.settings.model_names, self.path)
        return self.cache.hardware.place(network)

    def outputs(self, split: Split) -> Tensor:
        return all_outputs(self.network, split, self.cache)

    def features(self) -> Tensor:
        """Of train's first images and of val, as the encoders gave them before any tuning."""
        data, spec, most = self.data, self.checkpoint.spec, self.settings.fit_images
        if not spec.projection:
            return self._unfitted_features(min(most, _MOST_UNFITTED))
        sources = self.checkpoint.choice.views if self.checkpoint.choice else []
        if self.settings.start_from or not sources:  # its encoders may no longer be at hand
            reduction = reduce_features(
                self.network,
                self.cache,
                {data["train"]: most},
                {data["val"]: None},
                has_labels=True,
            )
        else:
            reduction = ProbeFitter(self.project, data, self.cache).reduction(sources)
        return torch.cat([reduction.of("train"), reduction.of("val")])

    def _unfitted_features(self, most: int) -> Tensor:
        """A net that learnt from these labels has no other features, and will hide some issues."""
        encode, train, val = encoder_features(self.network, self.cache), *self.data.splits[:2]
        features = torch.cat([encode(train, most), encode(val, len(val))])
        return Basis.fit(features[:_BASIS_IMAGES])(features)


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
