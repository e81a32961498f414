"""Wrong classes. Each image is judged by a fit that did not see it."""

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.scoring.classification import best_temperature
from pipeline_alex.scoring.doubting import fault_chances
from pipeline_alex.scoring.logistic import Numbers
from pipeline_alex.tasks.classify.discriminant import Discriminant, narrowing
from pipeline_alex.tasks.parts import Indices

_FOLDS, _SHRINKAGES = 5, (0.3, 3.0)
_MOST_LOGITS = 20_000_000  # that the temperature is settled on
FEWEST = 5  # images of a class, for the others to speak for it


def find_doubts(features: Tensor, labels: Indices, classes: int) -> tuple[Numbers, Indices]:
    """For each image, the logarithm of how much likelier it is as a fault, and the better class."""
    features, truth = features @ narrowing(features), torch.from_numpy(labels)
    weights = torch.ones(len(labels))
    for _ in range(2):  # the second time, the doubted images no longer teach
        tried = (_held_out(features, truth, weights, classes, s) for s in _SHRINKAGES)
        logits = max(tried, key=lambda found: float(weights[found.argmax(dim=1) == truth].sum()))
        trusted = np.flatnonzero(weights > 0.5)[: _MOST_LOGITS // classes]
        logits /= best_temperature(logits[trusted], labels[trusted])
        own = logits.gather(1, truth[:, None])[:, 0]
        logits.scatter_(1, truth[:, None], -torch.inf)
        ratios = (logits.logsumexp(dim=1) - own).double().numpy() - np.log(classes - 1)
        ratios[np.bincount(labels)[labels] < FEWEST] = -np.inf
        weights = torch.from_numpy(1 - fault_chances(ratios)).float()
    return ratios, logits.argmax(dim=1).numpy()


def _held_out(
    features: Tensor, labels: Tensor, weights: Tensor, classes: int, shrinkage: float
) -> Tensor:
    logits, folds = torch.empty(len(labels), classes), torch.empty_like(labels)
    folds[labels.argsort(stable=True)] = torch.arange(len(labels)) % _FOLDS
    for fold in range(_FOLDS):
        rest = folds != fold
        fit = Discriminant.of(features[rest], labels[rest], weights[rest], classes)
        weight, bias = fit.head(shrinkage)
        logits[~rest] = features[~rest] @ weight.T + bias
    return logits
