"""The probability that a label is wrong, when nobody knows how many are.

A case's evidence is its log-likelihood ratio: how much likelier it is if its label is wrong.
"""

import numpy as np
from scipy.special import expit, logit

from pipeline_alex.metrics.arrays import Doubles
from pipeline_alex.metrics.logit import Features, fit_logit_model

MIN_ISSUE_PROBABILITY = 0.02  # that is worth a person's look
_PRIOR_NOISE_RATE = 0.02
_MAX_NOISE_RATE = 0.3
ASSUMED_NOISE_RATE = 0.01  # where it cannot be estimated
_EM_ITERATIONS = 100
_RIDGE = 0.1
_MAX_FITTED = 10_000  # cases of each kind
_SUSPECT_RATIO = np.log(10)


def issue_probabilities(ratios: Doubles) -> Doubles:
    """The noise rate is estimated by EM, under a prior of one wrong label in fifty."""
    rate = _PRIOR_NOISE_RATE
    for _ in range(_EM_ITERATIONS):
        issues = float(expit(ratios + logit(rate)).sum())
        rate = min(_MAX_NOISE_RATE, (issues + 1) / (len(ratios) + 1 / _PRIOR_NOISE_RATE))
    return expit(ratios + logit(rate))


def expected_precisions(real: Doubles, synthetic: Doubles) -> Doubles:
    """For issues that look so like clean cases that their rate cannot be estimated.

    Both are log-likelihood ratios, and `real` is sorted in descending order. Recall on the
    synthetic issues, at an assumed rate, gives the precision to expect among the first so many.
    That is discounted where a case is unlike any issue.
    """
    thresholds = np.append(real[1:], real[-1:])
    recalls = 1 - np.searchsorted(np.sort(synthetic), thresholds, "right") / len(synthetic)
    issues = max(2, ASSUMED_NOISE_RATE * len(real))
    precisions = issues * recalls / np.arange(1, len(real) + 1)
    interpolated = np.maximum.accumulate(precisions[::-1])[::-1]
    return interpolated.clip(max=0.9) * expit(real)


def log_likelihood_ratios(real: Features, synthetic: Features) -> tuple[Doubles, Doubles]:
    """For both, from a logistic regression that tells real cases from synthetic label noise."""
    real_count, synthetic_count = (len(next(iter(side.values()))) for side in (real, synthetic))
    if not (real_count and synthetic_count):
        return np.full(real_count, -np.inf), np.full(1, -np.inf)
    real_rows, noisy_rows = (
        np.arange(0, count, -(-count // _MAX_FITTED)) for count in (real_count, synthetic_count)
    )
    ratios = np.full(real_count, -np.inf)
    for _ in range(2):  # the second time without the real cases that look like issues
        looks_clean = (ratios < _SUSPECT_RATIO) & (issue_probabilities(ratios) < 0.5)
        clean_rows = real_rows[looks_clean[real_rows]]
        features = {
            name: np.append(real[name][clean_rows], synthetic[name][noisy_rows])[:, None]
            for name in real
        }
        is_noisy = np.arange(len(clean_rows) + len(noisy_rows))[:, None] >= len(clean_rows)
        model = fit_logit_model(features, is_noisy, np.ones_like(is_noisy), _RIDGE)
        log_prior = np.log(len(noisy_rows) / max(1, len(clean_rows)))
        ratios = model.logits(real) - log_prior
    return ratios, model.logits(synthetic) - log_prior
