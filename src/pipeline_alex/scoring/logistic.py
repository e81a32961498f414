"""Small linear models of a few named features, stored as plain numbers."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pipeline_alex.errors import PipelineError
from pipeline_alex.records import Record

Numbers = NDArray[np.float64]
Features = Mapping[str, Numbers]  # each `(cases, options)`
_STEPS, _HALVINGS, _SETTLED = 50, 20, 1e-6
_BIAS_RIDGE = 0.01  # all but free, yet finite where every case went one way


class Linear(Record):
    weights: dict[str, float]
    bias: float

    def odds(self, features: Features) -> Numbers:
        """The logarithm of each option's odds against none of them."""
        if unknown := self.weights.keys() - features.keys():
            raise PipelineError(
                f"the model weighs {min(unknown)}, which this version does not know. "
                "Upgrade pipeline-alex."
            )
        shape = next(iter(features.values())).shape
        terms = (weight * features[name] for name, weight in self.weights.items())
        return sum(terms, np.full(shape, self.bias))


def probabilities(odds: Numbers) -> Numbers:
    """Of options that exclude each other. What a row lacks of 1 goes to none of them."""
    return np.exp(odds - _log_total(odds)[:, None])


def fit_choice(
    features: Features, right: NDArray[np.bool_], offered: NDArray[np.bool_], ridge: float
) -> Linear:
    """A conditional logit, by Newton's method. With one option a case, it is logistic regression.

    `ridge` pulls on the weights of standardised features, which keeps a fit to few cases modest.
    """
    if not offered.any():
        return Linear(weights={}, bias=0.0)
    raw = np.stack(list(features.values()), axis=-1)
    mean, spread = raw[offered].mean(axis=0), raw[offered].std(axis=0)
    spread[spread < 1e-6] = np.inf  # a constant teaches nothing
    inputs = np.dstack([(raw - mean) / spread, np.ones(right.shape)]) * offered[..., None]
    flat, wanted = inputs.reshape(right.size, -1), inputs[right & offered].sum(axis=0)
    pull = np.append(np.full(len(mean), ridge), _BIAS_RIDGE)

    def odds(weights: Numbers) -> Numbers:
        return np.where(offered, (flat @ weights).reshape(right.shape), -np.inf)

    def loss(weights: Numbers) -> float:
        return float(_log_total(odds(weights)).sum() - wanted @ weights + pull @ weights**2 / 2)

    weights = np.zeros(len(pull))
    for _ in range(_STEPS):
        weighted = inputs * probabilities(odds(weights))[..., None]
        expected = weighted.sum(axis=1)
        slope = expected.sum(axis=0) - wanted + pull * weights
        curvature = weighted.reshape(flat.shape).T @ flat - expected.T @ expected + np.diag(pull)
        step, before = np.linalg.solve(curvature, slope), loss(weights)
        if slope @ step < _SETTLED:
            break
        trials = (weights - step / 2**halving for halving in range(_HALVINGS))
        weights = next((trial for trial in trials if loss(trial) < before), weights)
    plain = weights[:-1] / spread
    return Linear(
        weights=dict(zip(features, plain.tolist(), strict=True)),
        bias=float(weights[-1] - plain @ mean),
    )


def _log_total(odds: Numbers) -> Numbers:
    top = odds.max(axis=1, initial=0.0)
    return top + np.log(np.exp(odds - top[:, None]).sum(axis=1) + np.exp(-top))
