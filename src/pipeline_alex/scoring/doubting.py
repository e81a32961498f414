"""The probability that a label is wrong, when nobody knows how many are."""

import numpy as np
from scipy.special import expit, logit

from pipeline_alex.scoring.logistic import Features, Numbers, fit_choice

LEAST_DOUBT = 0.02  # that is worth a person's look
_USUAL_SHARE, _MOST_SHARE = 0.02, 0.3  # of the cases that are faults
_ASSUMED_SHARE = 0.01
_ROUNDS, _FITS, _RIDGE, _MOST_FITTED = 100, 2, 0.1, 10_000
_SUSPECT = np.log(10)


def fault_chances(ratios: Numbers) -> Numbers:
    """From the logarithm of how much likelier each case is as a fault than as none.

    The share of faults is the one that makes the cases likeliest, with one fault in fifty added.
    """
    share = _USUAL_SHARE
    for _ in range(_ROUNDS if len(ratios) else 0):
        faults = float(expit(ratios + logit(share)).sum())
        share = min(_MOST_SHARE, (faults + 1) / (len(ratios) + 1 / _USUAL_SHARE))
    return expit(ratios + logit(share))


def counted_chances(real: Numbers, planted: Numbers) -> Numbers:
    """For faults that look so like sound cases that their share cannot be told, and is assumed.

    Both are those logarithms, and `real` falls. The planted ones say how many faults to expect
    among the first so many. That is discounted where a case is unlike any fault.
    """
    next_scores = np.append(real[1:], real[-1:])
    reached = 1 - np.searchsorted(np.sort(planted), next_scores, "right") / len(planted)
    expected = max(2, _ASSUMED_SHARE * len(real)) * reached / np.arange(1, len(real) + 1)
    return np.maximum.accumulate(expected[::-1])[::-1].clip(max=0.9) * expit(real)


def fault_ratios(real: Features, planted: Features) -> tuple[Numbers, Numbers]:
    """Those logarithms for each side, learnt by telling real cases from planted faults."""
    counts = [len(next(iter(side.values()))) for side in (real, planted)]
    if not all(counts):
        return np.full(counts[0], -np.inf), np.full(1, -np.inf)
    some = [np.arange(0, count, -(-count // _MOST_FITTED)) for count in counts]
    ratios = np.full(counts[0], -np.inf)
    for _ in range(_FITS):  # each without the real cases that look like faults
        clean = some[0][((ratios < _SUSPECT) & (fault_chances(ratios) < 0.5))[some[0]]]
        both = {n: np.append(real[n][clean], planted[n][some[1]])[:, None] for n in real}
        is_fault = np.arange(len(clean) + len(some[1]))[:, None] >= len(clean)
        model = fit_choice(both, is_fault, np.ones_like(is_fault), _RIDGE)
        ratios = model.odds(real) - (prior := np.log(len(some[1]) / max(1, len(clean))))
    return ratios, model.odds(planted) - prior
