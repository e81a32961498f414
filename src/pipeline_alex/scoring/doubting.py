"""The probability that a label is wrong, when nobody knows how many are."""

import numpy as np
from scipy.special import expit, logit

from pipeline_alex.scoring.logistic import Features, Numbers, fit_choice

LEAST_DOUBT = 0.02  # that is worth a person's look
_SHARES = 0.001, 0.3  # of the cases that are faults: the least and the most that is believed
_ROUNDS, _RIDGE, _MOST_FITTED = 100, 1.0, 20_000


def fault_chances(ratios: Numbers) -> Numbers:
    """From the logarithm of how much likelier each case is as a fault than as none.

    The share of faults is the one that makes the cases likeliest.
    """
    share = 0.02
    for _ in range(_ROUNDS if len(ratios) else 0):
        share = float(np.clip(expit(ratios + logit(share)).mean(), *_SHARES))
    return expit(ratios + logit(share))


def fault_ratios(real: Features, planted: Features) -> Numbers:
    """Those logarithms, learnt by telling the real cases from faults that were made on purpose."""
    counts = [len(next(iter(side.values()))) for side in (real, planted)]
    if not all(counts):
        return np.full(counts[0], -np.inf)
    some = [np.arange(0, count, -(-count // _MOST_FITTED)) for count in counts]
    ratios = np.zeros(counts[0])
    for _ in range(2):  # the second time without the real cases that look like faults
        clean = some[0][fault_chances(ratios)[some[0]] < 0.5]
        both = {n: np.append(real[n][clean], planted[n][some[1]])[:, None] for n in real}
        is_fault = np.arange(len(clean) + len(some[1]))[:, None] >= len(clean)
        model = fit_choice(both, is_fault, np.ones_like(is_fault), _RIDGE)
        ratios = model.odds(real) - np.log(len(some[1]) / max(1, len(clean)))
    return ratios
