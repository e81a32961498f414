"""All that a task is shown before it proposes. The network is opened only if it is needed."""

import re
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.dataset.corrections import CHECK, CONFIRM, SAMPLE, Correction, spelling
from pipeline_alex.dataset.entry import SPLITS
from pipeline_alex.dataset.other_columns import Columns, leading_columns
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
from pipeline_alex.tasks.outputs import numbered_across
from pipeline_alex.tasks.proposing import LabelledFeatures, ProposalInputs, TableColumns
from pipeline_alex.training.snapshots import MODEL
from pipeline_alex.training.start import feature_cache
from pipeline_alex.workspace import Project

_MOST_SAMPLED = 400  # which settles a score to within five points
_BASIS_IMAGES, _MOST_UNFITTED = 1000, 20_000
_WORD = re.compile(r"(?<![^\W_])[^\W\d_]{3,}(?![^\W_])")  # letters alone, so no part of `MSH01`


def proposal_inputs(project: Project, data: Packed, answers: list[Correction]) -> ProposalInputs:
    checkpoint = Checkpoint.read(project.results("train") / MODEL)
    model = ProjectModel(project, data, checkpoint, feature_cache(project, anywhere=True))
    calibration = model.checkpoint.calibration or {}
    return ProposalInputs(
        data,
        _labelled(data, _features(model), answers),
        model.outputs,
        model.outputs_of_pixels,
        calibration,
        answers,
        _drawn(project, data, answers),
        _outside_classes(model),
    )


def _labelled(
    data: Packed, features: dict[str, Tensor], answers: list[Correction]
) -> LabelledFeatures:
    parts = [(data[name], len(own)) for name, own in features.items()]
    paths = [path for split, count in parts for path in split.paths[:count]]
    settled = {row.target for row in answers if row.action in (CONFIRM, SAMPLE)}
    return LabelledFeatures(
        paths=paths,
        labels=np.concatenate([split.labels[:count] for split, count in parts]),
        variants=numbered_across([split.variants[:count] for split, count in parts]),
        groups=numbered_across([split.groups[:count] for split, count in parts]),
        is_test=np.arange(len(paths)) >= len(paths) - len(features["test"]),
        features=torch.cat(list(features.values())),
        settled=np.array([spelling(path) in settled for path in paths], bool),
        table=_table(data, {name: len(own) for name, own in features.items()}),
    )


def _table(data: Packed, counts: dict[str, int]) -> TableColumns:
    """Of each split's first images. Colour is left out, as it is not of the whole product."""
    columns: Columns = defaultdict(list)
    for split, count in counts.items():
        for name, cells in data.columns(split).items():
            columns[name] += cells[:count]
    leading = leading_columns(list(columns))
    if leading["name"]:
        names = columns.pop(leading["name"][0])
    else:  # a label of several words is a name, and any other a code
        in_words = [name if len(_WORD.findall(name)) > 1 else "" for name in data.names]
        names = [in_words[n] for split, count in counts.items() for n in data[split].labels[:count]]
    return TableColumns(names, [columns[name] for name in columns if name not in leading["colour"]])


def _features(model: ProjectModel) -> dict[str, Tensor]:
    """Of each split's first images, as the encoders gave them before any tuning."""
    project, data, choice = model.project, model.data, model.checkpoint.choice
    train, val, test = (data[split] for split in SPLITS)
    most = project.config.train.fit_images
    if not model.checkpoint.spec.projection:
        # A net that learnt from these labels has no other features, and will hide some issues.
        encode = encoder_features(model.network, model.cache)
        most = min(most, _MOST_UNFITTED)
        found = {"train": encode(train, most), "val": encode(val, len(val))}
        found["test"] = encode(test, most) if len(test) else found["train"][:0]
        basis = Basis.fit(
            torch.cat([own[:_BASIS_IMAGES] for own in found.values()])[:_BASIS_IMAGES]
        )
        return {split: basis(own) for split, own in found.items()}
    if choice and not project.config.train.start_from:
        fitter = ProbeFitter(project, data, model.cache)
        reduction, network = fitter.reduction(choice), fitter.network(choice.views)
    else:  # the published encoders may not be at hand
        network = model.network
        reduction = reduce_features(
            network, model.cache, {train: most}, {val: None}, has_labels=True
        )
    found = {split: reduction.of(split) for split in SPLITS}
    if len(test):  # which training never reads
        found["test"] = torch.cat(list(map(reduction, model.cache.features(network, test, most))))
    return found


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
