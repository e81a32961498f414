"""Cells that look wrong to a fit that never saw their product."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit, softmax
from torch import Tensor

from pipeline_alex.tasks.parts import Indices
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, Column, Truth
from pipeline_alex.tasks.tag.fit import Examples, solve
from pipeline_alex.tasks.tag.scores import Floats

_FOLDS = 5
_SHARPNESSES, _SLIPS = (1.0, 1.5, 2.0, 3.0), (0.02, 0.05, 0.1, 0.2)
_MOST_FOR_A_FULL_FIT = 500  # images
_LEAST_SKILL = 0.1  # the share of the loss that looking at the photos must save
_WORTH_A_LOOK = 0.7  # times as likely for this image as for any other, or less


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
        found = solve(columns, seen, unseen, (), final=len(truth) <= _MOST_FOR_A_FULL_FIT)
        weights.append(found.weight @ found.projection.T)
        biases.append(found.bias)
        logits[folds == fold] = unseen.features @ weights[-1].T + found.bias
    return CrossFit(logits, torch.stack(weights).mean(dim=0), torch.stack(biases).mean(dim=0))


def doubted(column: Column, chances: Floats, truth: Truth) -> Iterator[tuple[int, Truth, float]]:
    """An image, the cell that it should have, and the probability of that."""
    has, wrong = truth == YES, _chance_of_a_slip(column, chances, truth)
    if column.exclusive:
        others = chances * ~has
        best = others.argmax(axis=1)
        sure = wrong.max(axis=1) * others.max(axis=1) / (others.sum(axis=1) + 1e-12)
    else:
        best, sure = wrong.argmax(axis=1), wrong.max(axis=1)
    for image in np.flatnonzero(sure).tolist():
        cell = truth[image] * (not column.exclusive)
        cell[best[image]] = 1 - truth[image, best[image]]
        if column.name and not (cell == YES).any():  # a named column's cell cannot say "none"
            continue
        yield image, cell, float(sure[image])


def _chance_of_a_slip(column: Column, chances: Floats, truth: Truth) -> Floats:
    """For each of the cells' yeses and noes. A slip gives a value by its share of the column.

    The slips themselves blunt the chances, so how many there are and how much sharper the truth is
    are weighed together. A rare value is no ground for doubt, so only what sets an image apart is
    sharpened, and what photos cannot tell gets 0.
    """
    has, known = truth == YES, truth != UNKNOWN
    counted = has if column.exclusive else known
    shares = ((has.sum(axis=0) + 0.5) / (known.sum(axis=0) + 1)).astype(np.float32)
    usual, chances = np.where(has, shares, 1 - shares), chances.clip(1e-6, 1 - 1e-6)
    odds = np.log if column.exclusive else logit
    total, found = -np.inf, np.zeros_like(chances)
    for sharpness in _SHARPNESSES:
        sharp = odds(shares) + sharpness * (odds(chances) - odds(shares))
        given = softmax(sharp, axis=1) if column.exclusive else expit(np.where(has, sharp, -sharp))
        for slips in _SLIPS:
            either = slips * usual + (1 - slips) * given
            fit = float(np.log(either[counted]).sum())
            total = np.logaddexp(total, fit)
            found += np.exp(fit - total) * (counted * slips * usual / either - found)
    own, over = np.where(has, chances, 1 - chances), None if column.exclusive else 0
    loss, blind_loss = (-(np.log(each) * counted).sum(axis=over) for each in (own, usual))
    return found * (own < _WORTH_A_LOOK * usual) * (loss < (1 - _LEAST_SKILL) * blind_loss)
