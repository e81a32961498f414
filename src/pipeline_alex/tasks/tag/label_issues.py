"""Cells that look wrong to out-of-fold predictions, from a fit that never saw their product."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit, softmax
from torch import Tensor

from pipeline_alex.metrics.arrays import Floats, Integers
from pipeline_alex.tasks.tag.columns import UNKNOWN, YES, TagColumn, Truth
from pipeline_alex.tasks.tag.fit import Examples, fit_probe

_FOLDS = 5
_SHARPNESSES = (1.0, 1.5, 2.0, 3.0)
_NOISE_RATES = (0.02, 0.05, 0.1, 0.2)
_MOST_FOR_A_FULL_FIT = 500  # images
_LEAST_SKILL = 0.1  # the share of the loss that looking at the photos must save
_WORTH_A_LOOK = 0.7  # times as likely for this image as for any other, or less


@dataclass(frozen=True)
class CrossFit:
    logits: Tensor  # each image's, from the fit that left it out
    weight: Tensor  # the mean of the fits
    bias: Tensor


def cross_fit(
    columns: list[TagColumn], features: Tensor, truth: Truth, groups: Integers
) -> CrossFit:
    """Needs two groups or more."""
    names, group = np.unique(groups, return_inverse=True)
    folds = torch.from_numpy(np.random.default_rng(0).permutation(len(names))[group] % _FOLDS)
    logits, known, weights, biases = torch.empty(truth.shape), torch.from_numpy(truth), [], []
    for fold in folds.unique():
        seen, unseen = (Examples(features[r], known[r]) for r in (folds != fold, folds == fold))
        found = fit_probe(columns, seen, unseen, (), quick=len(truth) > _MOST_FOR_A_FULL_FIT)
        weights.append(found.weight @ found.projection.T)
        biases.append(found.bias)
        logits[folds == fold] = unseen.features @ weights[-1].T + found.bias
    return CrossFit(logits, torch.stack(weights).mean(dim=0), torch.stack(biases).mean(dim=0))


def cell_issues(
    column: TagColumn, probabilities: Floats, truth: Truth
) -> Iterator[tuple[int, Truth, float]]:
    """An image, the cell that it should have, and the probability of that."""
    has, wrong = truth == YES, _noise_posterior(column, probabilities, truth)
    if column.exclusive:
        others = np.where(has, 0, probabilities)
        best = others.argmax(axis=1)
        sure = wrong.max(axis=1) * others.max(axis=1) / (others.sum(axis=1) + 1e-12)
    else:
        best, sure = wrong.argmax(axis=1), wrong.max(axis=1)
    for image in np.flatnonzero(sure).tolist():
        cell = np.zeros_like(truth[image]) if column.exclusive else truth[image].copy()
        cell[best[image]] = 1 - truth[image, best[image]]
        if column.name and not (cell == YES).any():  # a named column's cell cannot say "none"
            continue
        yield image, cell, float(sure[image])


def _noise_posterior(column: TagColumn, probabilities: Floats, truth: Truth) -> Floats:
    """The probability that each yes or no is label noise, which draws a value by its frequency.

    Noise also blunts the model's probabilities, so its rate and how much sharper the true ones are
    are averaged over together, by their likelihood. A rare value is no sign of noise, so only what
    sets an image apart is sharpened, and what photos cannot tell gets 0.
    """
    has, is_known = truth == YES, truth != UNKNOWN
    is_counted = has if column.exclusive else is_known
    frequencies = ((has.sum(axis=0) + 0.5) / (is_known.sum(axis=0) + 1)).astype(np.float32)
    if_noise = np.where(has, frequencies, 1 - frequencies)
    probabilities = probabilities.clip(1e-6, 1 - 1e-6)
    to_logits = np.log if column.exclusive else logit
    prior = to_logits(frequencies)
    log_evidence, posterior = -np.inf, np.zeros_like(probabilities)
    for sharpness in _SHARPNESSES:
        logits = prior + sharpness * (to_logits(probabilities) - prior)
        if column.exclusive:
            if_clean = softmax(logits, axis=1)
        else:
            if_clean = expit(np.where(has, logits, -logits))
        for rate in _NOISE_RATES:
            likelihoods = rate * if_noise + (1 - rate) * if_clean
            log_likelihood = float(np.log(likelihoods[is_counted]).sum())
            log_evidence = np.logaddexp(log_evidence, log_likelihood)
            own = np.where(is_counted, rate * if_noise / likelihoods, 0)
            posterior += np.exp(log_likelihood - log_evidence) * (own - posterior)  # a running mean

    of_given = np.where(has, probabilities, 1 - probabilities)
    axis = None if column.exclusive else 0
    loss = -np.where(is_counted, np.log(of_given), 0).sum(axis=axis)
    blind_loss = -np.where(is_counted, np.log(if_noise), 0).sum(axis=axis)
    is_visible = loss < (1 - _LEAST_SKILL) * blind_loss
    return np.where(is_visible & (of_given < _WORTH_A_LOOK * if_noise), posterior, 0)
