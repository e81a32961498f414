"""The projection and the head, in closed form, on the chosen views."""

import torch
from torch import Tensor

from pipeline_alex.console import log
from pipeline_alex.packing.packed import Packed
from pipeline_alex.tasks.parts import Objective, Solution
from pipeline_alex.training.fit.basis import Basis
from pipeline_alex.training.fit.reducing import Reduced


def fit(reduced: Reduced, data: Packed, objective: Objective) -> Solution:
    train, val = reduced.joined("train"), reduced.joined("val")
    if len(train) < len(data["train"]):
        log.warning(f"the fit reads {len(train):,} training images; train.fit_images allows more")
    return objective.solve(train, val, final=True)


def head_weights(bases: list[Basis], solution: Solution) -> dict[str, Tensor]:
    """The weights of the projection and the head."""
    parts = solution.projection.split([basis.components.shape[1] for basis in bases])
    projection = torch.cat([b.components @ part for b, part in zip(bases, parts, strict=True)])
    return {
        "projection.weight": projection.T.contiguous(),
        "projection.bias": -torch.cat([basis.mean for basis in bases]) @ projection,
        "head.weight": solution.weight.contiguous(),
        "head.bias": solution.bias,
    }
