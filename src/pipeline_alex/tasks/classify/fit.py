"""The classifying head: PCA, and then shrinkage LDA or logistic regression, as val prefers."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pipeline_alex.linear.logistic import MAX_LOGITS, logistic_path
from pipeline_alex.linear.pca import MAX_DIMENSIONS, Pca
from pipeline_alex.linear.within_class import Lda
from pipeline_alex.metrics.classification import best_temperature, class_scores
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import LinearProbe

_SHRINKAGES = (30.0, 5.0, 1.0, 0.2)
_PENALTIES = (0.3, 0.1, 0.03, 0.01, 0.003)


def fit_probe(
    train: Tensor,
    labels: Tensor,
    weights: Tensor,
    val: Outputs,
    classes: int,
    *,
    balance: bool,
    quick: bool,
) -> LinearProbe:
    mean_length = train.square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
    projection = Pca.of_covariance(train.T @ train).first(MAX_DIMENSIONS).components / mean_length
    train, val_features = train @ projection, val.values @ projection
    lda = Lda.fit(train, labels, classes)
    heads = {
        f"LDA with shrinkage {shrinkage:g}": lda.head_of_seen_classes(shrinkage, balanced=balance)
        for shrinkage in _SHRINKAGES
    }
    if not quick and len(train) * classes <= MAX_LOGITS:

        def loss(logits: Tensor) -> Tensor:
            return cross_entropy(logits, labels, reduction="none") @ weights

        path = logistic_path(train, loss, torch.zeros(classes), _PENALTIES)
        for penalty, head in zip(_PENALTIES, path, strict=True):
            heads[f"logistic regression with L2 penalty {penalty:g}"] = head
    probes = []
    for method, (weight, bias) in heads.items():
        logits = val_features @ weight.T + bias
        temperature = best_temperature(logits, val.labels)
        scores = class_scores(logits / temperature, val.labels)
        probe = LinearProbe(
            method=method,
            projection=projection,
            weight=weight / temperature,
            bias=bias / temperature,
            # Top-1 alone is too coarse on a small val, so the likelihood counts as much.
            score=(scores["top1"] + math.exp(-scores["loss"])) / 2,
            headline=scores["top1"],
        )
        probes.append(probe)
    return max(probes, key=lambda probe: probe.score)
