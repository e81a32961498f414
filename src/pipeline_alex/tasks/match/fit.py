"""The matching head, in closed form: within-class whitening (WCCN), and then PCA.

Whitening scales down what differs between the photos of one item, such as their colour. PCA then
keeps the directions in which items differ most. MAP@R on val chooses the shrinkage and the width.
Both steps make the projection. The layer after it starts as the identity, for training to tune.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor

from pipeline_alex.linear.pca import MAX_DIMENSIONS, Pca
from pipeline_alex.linear.within_class import WithinClass, class_residuals
from pipeline_alex.tasks.match.search import search_split
from pipeline_alex.tasks.outputs import Outputs
from pipeline_alex.tasks.parts import LinearProbe

_NO_WHITENING = 1e6  # a shrinkage that leaves the features as they are
_SHRINKAGES = (_NO_WHITENING, 10.0, 2.0, 0.5, 0.15)
_QUICK_SHRINKAGES = (_NO_WHITENING, 2.0, 0.3)


@dataclass(frozen=True)
class _PcaSetting:
    dimensions: int
    whiten_power: float = 0.0  # partial whitening lifts weak components: detail, or noise


_QUICK_PCA_SETTINGS = (_PcaSetting(256), _PcaSetting(MAX_DIMENSIONS))
_PCA_SETTINGS = (*_QUICK_PCA_SETTINGS, _PcaSetting(320, whiten_power=0.125))


def fit_probe(
    train: Tensor, labels: Tensor, val: Outputs, width: int | None, *, quick: bool
) -> LinearProbe:
    """`width` is the embedding's, if the user has set one."""
    within = WithinClass.of(class_residuals(train, labels))
    scatter = train.T @ train
    settings = list(_QUICK_PCA_SETTINGS if quick else _PCA_SETTINGS)
    if width:
        settings = list(dict.fromkeys(replace(each, dimensions=width) for each in settings))
    probes = []
    for shrinkage in _QUICK_SHRINKAGES if quick else _SHRINKAGES:
        whitening, pca = _whitening_and_pca(within, scatter, shrinkage)
        if not quick and len(train) < min(MAX_DIMENSIONS, len(scatter)):
            pca = _with_seeded_null_space(pca, whitening)
        for setting in settings:
            projection = whitening @ pca.first(setting.dimensions).whitening(setting.whiten_power)
            scores = search_split(replace(val, values=val.values @ projection)).scores()
            kept = projection.shape[1]
            probe = LinearProbe(
                method=_describe(shrinkage, kept, setting),
                projection=projection,
                weight=torch.eye(width or kept, kept),
                bias=torch.zeros(width or kept),
                score=scores["map_at_r"],
                headline=scores["recall_at_1"],
                settings={"shrinkage": shrinkage, **asdict(setting)},
            )
            probes.append(probe)
    return max(probes, key=lambda probe: probe.score)


def refit_projection(train: Tensor, labels: Tensor, settings: Mapping[str, float]) -> Tensor:
    """On other images, with the settings that `fit_probe` chose."""
    within = WithinClass.of(class_residuals(train, labels))
    whitening, pca = _whitening_and_pca(within, train.T @ train, settings["shrinkage"])
    dimensions = int(settings["dimensions"])
    if len(train) < dimensions:
        pca = _with_seeded_null_space(pca, whitening)
    return whitening @ pca.first(dimensions).whitening(settings["whiten_power"])


def _whitening_and_pca(
    within: WithinClass, scatter: Tensor, shrinkage: float
) -> tuple[Tensor, Pca]:
    whitening = within.whitening(shrinkage)
    whitening /= whitening.norm(dim=0).max()
    return whitening, Pca.of_covariance(whitening.T @ scatter @ whitening)


def _describe(shrinkage: float, dimensions: int, setting: _PcaSetting) -> str:
    pca = f"PCA to {dimensions} dimensions"
    if setting.whiten_power:
        pca += ", partly whitened"
    if shrinkage == _NO_WHITENING:
        return pca
    return f"within-item whitening with shrinkage {shrinkage:g}, then {pca}"


def _with_seeded_null_space(pca: Pca, whitening: Tensor) -> Pca:
    """Few images leave the components past their rank to rounding, which differs by device."""
    spanned, null = pca.components[:, : pca.rank], pca.components[:, pca.rank :]
    seeded = torch.randn(null.shape, generator=torch.Generator().manual_seed(0))
    rotation = torch.linalg.qr((whitening @ null).T @ seeded).Q
    return replace(pca, components=torch.cat([spanned, null @ rotation], dim=1))
