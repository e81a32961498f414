"""The projection and the head, in closed form, on the chosen views."""

import torch
from torch import Tensor, nn

from pipeline_alex.console import log
from pipeline_alex.models.features import FeatureCache
from pipeline_alex.models.network import Network
from pipeline_alex.models.projection import Mix
from pipeline_alex.models.spec import NetworkSpec
from pipeline_alex.packing.packed import Packed
from pipeline_alex.tasks.parts import Objective, Solution
from pipeline_alex.training.fit.basis import bases_of, reduced
from pipeline_alex.training.fit.mixing import mixed, mixes_of

# That a wide view's principal components come from. Mixing has done half of that work.
_BASIS_IMAGES, _MIXED_BASIS_IMAGES = 4000, 2000


def fit(
    network: Network, data: Packed, objective: Objective, cache: FeatureCache, most: int
) -> tuple[NetworkSpec, dict[str, Tensor], Solution]:
    """The network's shape with a projection and a head, and their weights."""
    mixes = mixes_of(network, data["train"], cache, most)
    shapes = [mix.shape if isinstance(mix, Mix) else None for mix in mixes]
    first = min(most, _MIXED_BASIS_IMAGES if any(shapes) else _BASIS_IMAGES)
    bases = bases_of(mixed(cache.views(network, data["train"], first), mixes))
    train = reduced(mixed(cache.views(network, data["train"], most), mixes), bases)
    val = reduced(mixed(cache.views(network, data["val"]), mixes), bases)
    if len(train[0]) < len(data["train"]):
        log.warning(
            f"the fit reads {len(train[0]):,} training images; train.fit_images allows more"
        )
    widths = [view.shape[1] for view in train]
    solution = objective.solve(torch.cat(train, 1), torch.cat(val, 1), final=True, widths=widths)
    parts = solution.projection.split(widths)
    projection = torch.cat([b.components @ part for b, part in zip(bases, parts, strict=True)])
    spec = network.spec.replace(
        projection=projection.shape[1],
        head=len(solution.bias),
        mixed=shapes if any(shapes) else None,
    )
    weights = {
        **nn.ModuleList(mixes).state_dict(prefix="projection.mixes."),
        "projection.weight": projection.T.contiguous(),
        "projection.bias": -torch.cat([basis.mean for basis in bases]) @ projection,
        "head.weight": solution.weight.contiguous(),
        "head.bias": solution.bias,
    }
    return spec, weights, solution
