"""LAMB, the server optimizer of federated runs."""

from torch import Tensor

from fedvox.optim.parts import State, adam_direction, trust_ratio, with_decay
from fedvox.optim.settings import ServerSettings


def lamb(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> Tensor:
    """w -= rate·(‖w‖ / ‖u‖)·u, where u is Adam's direction plus weight_decay·w.

    You et al., arXiv 1904.00962. The trust ratio has no upper limit, and is 1 if either norm is 0.
    """
    direction = adam_direction(gradient, state, step, settings, settings.eps or 1e-6)
    direction = with_decay(direction, weights, settings)
    trust = trust_ratio(weights, direction)
    weights.sub_(direction.mul_(trust), alpha=rate)
    return trust
