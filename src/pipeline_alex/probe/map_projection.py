"""Fitting a feature map's channel and spatial projections, as two-dimensional LDA does.

A map has far more values than there are images. But each image shows every channel at many
positions, and every position in many channels, so a few hundred images settle each of the two.
"""

import torch
from torch import Tensor, nn

from pipeline_alex.linear.pca import Pca
from pipeline_alex.linear.within_class import WithinClass, class_residuals
from pipeline_alex.models.features import Block
from pipeline_alex.models.projection import MapProjection, Shape

_MIN_CHANNELS = 64  # and otherwise a quarter of them
_MAX_POSITIONS = 96
_CHANNEL_SHRINKAGE = 0.1
_POSITION_SHRINKAGE = 1.0


def fit_map_projections(sources: Block, shapes: list[Shape], labels: Tensor) -> list[nn.Module]:
    """One for each source. A pooled one is left as it is."""
    return [
        fit_map_projection(source, shape, labels) if shape[1] > 1 else nn.Identity()
        for source, shape in zip(sources, shapes, strict=True)
    ]


def fit_map_projection(features: Tensor, shape: Shape, labels: Tensor) -> MapProjection:
    centred = features - features.mean(dim=0)
    residuals = class_residuals(centred, labels)
    # (N, positions, channels)
    centred, residuals = centred.unflatten(1, shape).mT, residuals.unflatten(1, shape).mT
    kept_channels = max(_MIN_CHANNELS, shape[0] // 4)
    channels = _discriminant_axes(centred, residuals, kept_channels, _CHANNEL_SHRINKAGE)
    # (N, kept channels, positions)
    centred, residuals = (centred @ channels).mT, (residuals @ channels).mT
    positions = _discriminant_axes(centred, residuals, _MAX_POSITIONS, _POSITION_SHRINKAGE)
    mean_length = (centred @ positions).flatten(1).norm(dim=1).mean().clamp(min=1e-6)
    return MapProjection((channels / mean_length).contiguous(), positions.contiguous())


def _discriminant_axes(centred: Tensor, residuals: Tensor, count: int, shrinkage: float) -> Tensor:
    """Along the last dimension: within-class whitening, and then PCA."""
    rows = centred.flatten(0, 1)
    whitening = WithinClass.of(residuals.flatten(0, 1)).whitening(shrinkage)
    covariance = torch.linalg.multi_dot([whitening.T, rows.T @ rows, whitening])
    return whitening @ Pca.of_covariance(covariance).first(count).components
