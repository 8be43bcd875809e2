"""Adam with decoupled weight decay."""

from torch import Tensor

from fedvox.optim.parts import State, adam_direction, with_decay
from fedvox.optim.settings import ServerSettings


def adamw(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> None:
    """w -= rate·(m / (sqrt(v) + eps) + weight_decay·w), with m and v the bias-corrected moments of g.

    Loshchilov and Hutter, arXiv 1711.05101.
    """
    direction = adam_direction(gradient, state, step, settings, settings.eps or 1e-8)
    weights.sub_(with_decay(direction, weights, settings), alpha=rate)
