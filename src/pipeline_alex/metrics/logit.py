"""Conditional logit models of a few features, for calibration.

Each case has some options, of which one or none is right. With one option a case, this is
logistic regression. Heads on hundreds of features are fitted in `linear/logistic.py`.
"""

from collections.abc import Mapping

import numpy as np

from pipeline_alex.errors import PipelineError
from pipeline_alex.metrics.arrays import Doubles, Mask
from pipeline_alex.records import Record

Features = Mapping[str, Doubles]  # by name, each `(cases, options)`
_MAX_STEPS = 100
_TOLERANCE = 1e-3  # on the largest change of a logit
_BIAS_RIDGE = 0.01  # all but free, yet finite where every case went one way


class LogitModel(Record):
    weights: dict[str, float]
    bias: float

    def logits(self, features: Features) -> Doubles:
        """Each option's log-odds against none of them."""
        if unknown := self.weights.keys() - features.keys():
            raise PipelineError(
                f"the model uses the feature {min(unknown)}, which this version does not know. "
                "Upgrade pipeline-alex."
            )
        shape = next(iter(features.values())).shape
        terms = (weight * features[name] for name, weight in self.weights.items())
        return sum(terms, np.full(shape, self.bias))


def option_probabilities(logits: Doubles) -> Doubles:
    """A softmax over the options and "none", whose logit is 0. "None" is left out of the result."""
    top = logits.max(axis=-1, keepdims=True, initial=0.0)
    odds = np.exp(logits - top)
    return odds / (odds.sum(axis=-1, keepdims=True) + np.exp(-top))


def fit_logit_model(features: Features, right: Mask, offered: Mask, ridge: float) -> LogitModel:
    """`ridge` is the L2 penalty on the weights of standardised features."""
    if not offered.any():
        return LogitModel(weights={}, bias=0.0)
    raw = np.stack(list(features.values()), axis=-1)
    mean, deviation = raw[offered].mean(axis=0), raw[offered].std(axis=0)
    deviation[deviation < 1e-6] = np.inf  # so a constant feature gets no weight
    inputs = np.dstack([(raw - mean) / deviation, np.ones(right.shape)])
    inputs[~offered] = 0
    fitted = newton_fit(
        inputs,
        right & offered,
        offsets=np.where(offered, 0.0, -np.inf),
        case_weights=np.ones(len(right)),
        ridges=np.append(np.full(len(mean), ridge), _BIAS_RIDGE),
    )
    weights = fitted[:-1] / deviation
    return LogitModel(
        weights=dict(zip(features, weights.tolist(), strict=True)),
        bias=float(fitted[-1] - weights @ mean),
    )


def newton_fit(
    inputs: Doubles, right: Mask, offsets: Doubles, case_weights: Doubles, ridges: Doubles
) -> Doubles:
    """The weights `(..., features)` of most likelihood, for any number of models at once.

    `inputs` is `(..., cases, options, features)`, and `offsets` is added to its logits.
    """
    *models, cases, options, width = inputs.shape
    flat = inputs.reshape(*models, cases * options, width)
    weights, logits = np.zeros((*models, width)), offsets.astype(np.float64)
    for _ in range(_MAX_STEPS):
        probabilities = option_probabilities(logits)
        errors = (probabilities - right) * case_weights[..., None]
        gradient = (errors.reshape(*models, 1, -1) @ flat)[..., 0, :] + ridges * weights
        weighted = inputs * probabilities[..., None]
        expected = weighted.sum(axis=-2)
        hessian = (weighted * case_weights[..., None, None]).reshape(flat.shape).mT @ flat
        hessian -= (expected * case_weights[..., None]).mT @ expected
        step = np.linalg.solve(hessian + np.diag(ridges), gradient[..., None])
        change = (flat @ step)[..., 0]
        # A step that is damped by this much always lowers a logistic loss (Bach, 2010).
        reach = (change.max(axis=-1, initial=0) - change.min(axis=-1, initial=0)).clip(min=1e-9)
        damping = (np.log1p(reach) / reach)[..., None]
        weights -= damping * step[..., 0]
        logits -= (damping * change).reshape(logits.shape)
        if reach.max() < _TOLERANCE:
            break
    return weights
