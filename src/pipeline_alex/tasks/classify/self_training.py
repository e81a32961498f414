"""A classifier from class names, a few labels, or both: LDA, self-trained on pseudo-labels."""

import torch
from torch import Tensor

from pipeline_alex.linear.pca import Pca
from pipeline_alex.linear.within_class import Lda
from pipeline_alex.metrics.classification import best_temperature
from pipeline_alex.packing.packed import NO_LABEL
from pipeline_alex.tasks.parts import LinearProbe, PartlyLabelled

_ROUNDS = 3
_DIMENSIONS = 384
_ZERO_SHOT_SCALE = 100.0  # from cosines to logits, about as the text encoder learnt it
_CONFIDENT_SHARE = 0.8  # of each class's pseudo-labels, that are learnt from
_SHRINKAGE = 3.0
_LDA_TEMPERATURE = 4.0
_LABEL_WEIGHT = 3.0  # a person's label, against a pseudo-label


def self_train(images: PartlyLabelled, classes: int) -> LinearProbe:
    features, labels = images.features, torch.from_numpy(images.labels)
    has_label = labels != NO_LABEL
    components = Pca.fit(features, _DIMENSIONS).components
    reduced = features @ components
    zero_shot = torch.zeros(len(components), classes)
    if images.zero_shot is not None:
        zero_shot = images.zero_shot * _ZERO_SHOT_SCALE

    def fitted(pseudo_labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """A head `(D, classes)` and its bias, whose logits are added to the zero-shot ones."""
        targets = labels.where(has_label, pseudo_labels)
        lda = Lda.fit(reduced, targets, classes, weights.masked_fill(has_label, _LABEL_WEIGHT))
        weight, bias = lda.head(_SHRINKAGE)
        return components @ weight.T / _LDA_TEMPERATURE + zero_shot, bias / _LDA_TEMPERATURE

    weight, bias = zero_shot, torch.zeros(classes)
    if images.zero_shot is None:
        weight, bias = fitted(torch.zeros_like(labels), weights=torch.zeros(len(labels)))
    first_labels = labels.where(has_label, (features @ weight + bias).argmax(dim=1))
    for _ in range(_ROUNDS):
        weight, bias = fitted(*_pseudo_labels(features @ weight + bias))
    # Self-training is overconfident, so the temperature is fitted against the first labels.
    temperature = best_temperature(features @ weight + bias, first_labels.numpy())
    return LinearProbe(
        method=f"self-training on {len(labels):,} images, {has_label.sum():,} with a label",
        projection=torch.eye(len(components)),
        weight=weight.T / temperature,
        bias=bias / temperature,
    )


def _pseudo_labels(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's predicted class, and the weight 1 if it is among the surest of that class."""
    best = logits.topk(2)
    margins, predicted = best.values[:, 0] - best.values[:, 1], best.indices[:, 0]
    thresholds = torch.zeros(logits.shape[1])
    for number in predicted.unique():
        thresholds[number] = margins[predicted == number].quantile(1 - _CONFIDENT_SHARE)
    return predicted, (margins >= thresholds[predicted]).float()
