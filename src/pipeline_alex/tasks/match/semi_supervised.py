"""The matching head from any number of labels, down to none.

With none, it is partial PCA whitening. Each labelled item then adds to a within-class whitening.
Self-training on the model's own groups teaches nothing here, so there is none.
"""

import torch
from torch import Tensor

from pipeline_alex.linear.pca import Pca
from pipeline_alex.linear.within_class import WithinClass, class_residuals
from pipeline_alex.matching.calibration import MAX_FITTED_PHOTOS, MatchCalibration
from pipeline_alex.metrics.arrays import l2_normalised
from pipeline_alex.packing.packed import NO_LABEL
from pipeline_alex.tasks.match.clustering import unsupervised_calibration
from pipeline_alex.tasks.parts import LinearProbe, PartlyLabelled

_WHITENED_DIMENSIONS = 768
_EMBEDDING_DIMENSIONS = 384
_WHITEN_POWER = 0.4
# How many principal components have a variance that is more than noise:
_RELIABLE_PER_IMAGE = 0.18
_MAX_RELIABLE = 250
# Shrinkage is this much with many labels, and grows as they become fewer than so many photos.
_MIN_SHRINKAGE = 0.2
_PRIOR_PHOTOS = 100


def fit_semi_supervised(
    images: PartlyLabelled, width: int | None
) -> tuple[LinearProbe, MatchCalibration]:
    features, has_label = images.features, images.labels != NO_LABEL
    projection = pca_whitening(features)
    labels = torch.from_numpy(images.labels[has_label])
    projection = projection @ within_item_whitening(features[has_label] @ projection, labels)
    projection = (
        projection @ Pca.fit(features @ projection, width or _EMBEDDING_DIMENSIONS).components
    )
    kept = projection.shape[1]
    probe = LinearProbe(
        method=f"whitened on {len(features):,} photos, of which {len(labels):,} have a label",
        projection=projection,
        weight=torch.eye(width or kept, kept),
        bias=torch.zeros(width or kept),
    )
    embeddings = l2_normalised(features[:MAX_FITTED_PHOTOS] @ projection)
    return probe, unsupervised_calibration(embeddings)


def pca_whitening(centred: Tensor) -> Tensor:
    """The projection that needs no labels."""
    pca = Pca.fit(centred, min(_WHITENED_DIMENSIONS, len(centred) - 1))
    reliable = min(
        round(_RELIABLE_PER_IMAGE * len(centred)), _MAX_RELIABLE, len(pca.variances) // 3
    )
    return pca.whitening(_WHITEN_POWER, floor=pca.variances[reliable])


def within_item_whitening(features: Tensor, labels: Tensor) -> Tensor:
    degrees_of_freedom = len(labels) - len(labels.unique())
    if not degrees_of_freedom:
        return torch.eye(features.shape[1])
    shrinkage = _MIN_SHRINKAGE + _PRIOR_PHOTOS / degrees_of_freedom
    whitening = WithinClass.of(class_residuals(features, labels)).whitening(shrinkage)
    return whitening * shrinkage**0.5  # which leaves the other directions at their scale
