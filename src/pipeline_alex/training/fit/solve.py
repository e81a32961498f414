"""The projection and the head, in closed form, on the chosen views."""

import torch
from torch import Tensor

from pipeline_alex.console import log
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.packing.packed import Packed
from pipeline_alex.tasks.parts import Objective, Solution
from pipeline_alex.training.fit.basis import bases_of, reduced

_BASIS_IMAGES = 4000  # that a wide view's principal components come from


def fit(
    network: Network, data: Packed, objective: Objective, cache: FeatureCache, most: int
) -> tuple[dict[str, Tensor], Solution]:
    """The weights of the projection and the head."""
    bases = bases_of(cache.views(network, data["train"], min(most, _BASIS_IMAGES)))
    train = reduced(cache.views(network, data["train"], most), bases)
    val = reduced(cache.views(network, data["val"]), bases)
    if len(train[0]) < len(data["train"]):
        log.warning(
            f"the fit reads {len(train[0]):,} training images; train.fit_images allows more"
        )
    widths = [view.shape[1] for view in train]
    solution = objective.solve(torch.cat(train, 1), torch.cat(val, 1), final=True, widths=widths)
    parts = solution.projection.split(widths)
    projection = torch.cat([b.components @ part for b, part in zip(bases, parts, strict=True)])
    return {
        "projection.weight": projection.T.contiguous(),
        "projection.bias": -torch.cat([basis.mean for basis in bases]) @ projection,
        "head.weight": solution.weight.contiguous(),
        "head.bias": solution.bias,
    }, solution
