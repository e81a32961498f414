"""Wrong classes, found from out-of-fold predictions by LDA."""

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.linear.pca import Pca
from pipeline_alex.linear.within_class import Lda
from pipeline_alex.metrics.arrays import Doubles, Integers
from pipeline_alex.metrics.classification import best_temperature
from pipeline_alex.tasks.label_noise import issue_probabilities

_FOLDS = 5
_DIMENSIONS = 384
_SHRINKAGES = (0.3, 3.0)
_MOST_LOGITS = 20_000_000  # that the temperature is settled on
MIN_CLASS_IMAGES = 5  # smaller classes are not checked


def find_label_issues(features: Tensor, labels: Integers, classes: int) -> tuple[Doubles, Integers]:
    """For each image, the log-likelihood ratio of its label being wrong, and the better class."""
    features = features @ Pca.fit(features, _DIMENSIONS).components
    truth = torch.from_numpy(labels)
    weights = torch.ones(len(labels))
    for _ in range(2):  # the second time, the suspect images are not learnt from
        tried = (_out_of_fold_logits(features, truth, weights, classes, s) for s in _SHRINKAGES)
        logits = max(tried, key=lambda found: float(weights[found.argmax(dim=1) == truth].sum()))
        trusted = np.flatnonzero(weights > 0.5)[: _MOST_LOGITS // classes]
        logits /= best_temperature(logits[trusted], labels[trusted])
        own = logits.gather(1, truth[:, None])[:, 0]
        logits.scatter_(1, truth[:, None], -torch.inf)
        ratios = (logits.logsumexp(dim=1) - own).double().numpy() - np.log(classes - 1)
        ratios[np.bincount(labels)[labels] < MIN_CLASS_IMAGES] = -np.inf
        weights = torch.from_numpy(1 - issue_probabilities(ratios)).float()
    return ratios, logits.argmax(dim=1).numpy()


def _out_of_fold_logits(
    features: Tensor, labels: Tensor, weights: Tensor, classes: int, shrinkage: float
) -> Tensor:
    logits, folds = torch.empty(len(labels), classes), torch.empty_like(labels)
    folds[labels.argsort(stable=True)] = torch.arange(len(labels)) % _FOLDS
    for fold in range(_FOLDS):
        rest = folds != fold
        fit = Lda.fit(features[rest], labels[rest], classes, weights[rest])
        weight, bias = fit.head(shrinkage)
        logits[~rest] = features[~rest] @ weight.T + bias
    return logits
