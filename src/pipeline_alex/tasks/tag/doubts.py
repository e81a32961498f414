"""Cells that look wrong to a fit that never saw their product."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline_alex.tasks.parts import Indices
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, Column, Truth
from pipeline_alex.tasks.tag.fit import Examples, solve
from pipeline_alex.tasks.tag.scores import Floats

_FOLDS = 5
_SLIPS = 0.05  # the share of cells that is taken to be wrong, before any is looked at
_WORTH_A_LOOK = 0.25


@dataclass(frozen=True)
class CrossFit:
    logits: Tensor  # each image's, from the fit that left it out
    weight: Tensor  # the mean of the fits
    bias: Tensor


def cross_fit(columns: list[Column], features: Tensor, truth: Truth, groups: Indices) -> CrossFit:
    """Needs two groups or more."""
    names, group = np.unique(groups, return_inverse=True)
    folds = torch.from_numpy(np.random.default_rng(0).permutation(len(names))[group] % _FOLDS)
    logits, known, weights, biases = torch.empty(truth.shape), torch.from_numpy(truth), [], []
    for fold in folds.unique():
        seen, unseen = (Examples(features[r], known[r]) for r in (folds != fold, folds == fold))
        found = solve(columns, seen, unseen, (), final=False)
        weights.append(found.weight @ found.projection.T)
        biases.append(found.bias)
        logits[folds == fold] = unseen.features @ weights[-1].T + found.bias
    return CrossFit(logits, torch.stack(weights).mean(dim=0), torch.stack(biases).mean(dim=0))


def doubted(column: Column, chances: Floats, truth: Truth) -> Iterator[tuple[int, Truth, float]]:
    """An image, the cell that it should have, and the probability of that.

    A value must be far less likely for this image than for any other. Otherwise, in a column that
    photos cannot tell, every image with a rare value would be doubted.
    """
    has, known = truth == YES, truth != UNKNOWN
    shares = has.sum(axis=0) / np.maximum(1, known.sum(axis=0))
    given, usual = np.where(has, chances, 1 - chances), np.where(has, shares, 1 - shares)
    wrong = known * _SLIPS * usual / (_SLIPS * usual + (1 - _SLIPS) * given + 1e-12)
    if column.exclusive:
        others = chances * ~has
        best = others.argmax(axis=1)
        sure = (wrong * has).max(axis=1) * others.max(axis=1) / (others.sum(axis=1) + 1e-12)
    else:
        best, sure = wrong.argmax(axis=1), wrong.max(axis=1)
    for image in np.flatnonzero(sure >= _WORTH_A_LOOK).tolist():
        cell = truth[image] * (not column.exclusive)
        cell[best[image]] = 1 - truth[image, best[image]]
        if column.name and not (cell == YES).any():  # a named column's cell cannot say "none"
            continue
        yield image, cell, float(sure[image])
