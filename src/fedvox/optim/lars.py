"""LARS, the optimizer of central runs."""

from torch import Tensor

from fedvox.optim.parts import State, slot, trust_ratio, with_decay
from fedvox.optim.settings import ServerSettings


def lars(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> Tensor:
    """b = momentum·b + rate·r·u and w -= b, where u = g + weight_decay·w.

    The trust ratio r is trust_coefficient·‖w‖ / (‖u‖ + eps), or 1 if either norm is 0.
    You et al., arXiv 1708.03888. The rate is inside the momentum, so a change of rate takes hold gradually.
    """
    update = with_decay(gradient, weights, settings)
    trust = trust_ratio(weights, update, settings.trust_coefficient, settings.eps or 1e-8)
    velocity = slot(state, "velocity", weights).mul_(settings.momentum)
    weights.sub_(velocity.addcmul_(update, trust, value=rate))
    return trust
