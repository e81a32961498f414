"""The projection and the head, in closed form, on the chosen views."""

import torch
from torch import Tensor, nn

from pipeline_alex.console import log
from pipeline_alex.models.spec import NetworkSpec
from pipeline_alex.packing.packed import Packed
from pipeline_alex.tasks.parts import Objective, Solution
from pipeline_alex.training.fit.reducing import Reduced, mixed_shapes


def fit(reduced: Reduced, data: Packed, objective: Objective) -> Solution:
    train, val = reduced.joined("train"), reduced.joined("val")
    if len(train) < len(data["train"]):
        log.warning(f"the fit reads {len(train):,} training images; train.fit_images allows more")
    return objective.solve(train, val, final=True, widths=reduced.widths)


def with_head(
    spec: NetworkSpec, reduced: Reduced, solution: Solution
) -> tuple[NetworkSpec, dict[str, Tensor]]:
    """The network's shape with a projection and a head, and their weights."""
    bases, parts = reduced.bases, solution.projection.split(reduced.widths)
    projection = torch.cat([b.components @ part for b, part in zip(bases, parts, strict=True)])
    shapes = mixed_shapes(reduced.mixes)
    spec = spec.replace(
        projection=projection.shape[1],
        head=len(solution.bias),
        mixed=shapes if any(shapes) else None,
    )
    return spec, {
        **nn.ModuleList(reduced.mixes).state_dict(prefix="projection.mixes."),
        "projection.weight": projection.T.contiguous(),
        "projection.bias": -torch.cat([basis.mean for basis in bases]) @ projection,
        "head.weight": solution.weight.contiguous(),
        "head.bias": solution.bias,
    }
