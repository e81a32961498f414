"""L2-regularised logistic regression on principal components, by L-BFGS.

The loss is given, since tags have unknown cells and several softmaxes, which scikit-learn's lacks.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from pipeline_alex.linear.within_class import Head

MAX_LOGITS = 20_000_000  # images times classes. Past this, it is too slow to be worth trying.
_ITERATIONS = 20
_USUAL_CURVATURE = 0.02  # of one image's loss, near the solution


def logistic_path(
    features: Tensor, loss: Callable[[Tensor], Tensor], bias: Tensor, penalties: Sequence[float]
) -> Iterator[Head]:
    """A head for each penalty, warm-started from the one before, and at first from `bias`.

    `loss` sums over the images, from their logits. Penalties suit features of length about 1.
    """
    head = torch.zeros(len(bias), features.shape[1]), bias
    for penalty in penalties:
        head = _minimise(features, loss, penalty, head)
        yield head


def _minimise(
    features: Tensor, loss: Callable[[Tensor], Tensor], penalty: float, start: Head
) -> Head:
    # A diagonal preconditioner. Principal components are uncorrelated, so a few steps then suffice.
    curvature = _USUAL_CURVATURE * len(features)
    weight_scale = (curvature * features.square().mean(dim=0) + penalty).rsqrt()
    bias_scale = curvature**-0.5
    weight = (start[0] / weight_scale).requires_grad_()
    bias = (start[1] / bias_scale).requires_grad_()
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        solver.zero_grad()
        scaled = weight * weight_scale
        total = loss(features @ scaled.T + bias * bias_scale) + penalty / 2 * scaled.square().sum()
        total.backward()
        return total.detach()

    solver.step(objective)
    return weight.detach() * weight_scale, bias.detach() * bias_scale
