"""Adam."""

from torch import Tensor

from fedvox.optim.parts import State, adam_direction, with_decay
from fedvox.optim.settings import ServerSettings


def adam(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> None:
    """w -= rate·m / (sqrt(v) + eps), with m and v the bias-corrected moments of g + weight_decay·w.

    Kingma and Ba, arXiv 1412.6980.
    """
    gradient = with_decay(gradient, weights, settings)
    weights.sub_(adam_direction(gradient, state, step, settings, settings.eps or 1e-8), alpha=rate)
