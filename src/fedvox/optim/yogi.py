"""Yogi."""

from torch import Tensor

from fedvox.optim.parts import State, corrected_direction, slot, with_decay
from fedvox.optim.settings import ServerSettings


def yogi(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> None:
    """Adam with an additive second moment: v -= (1 - beta2)·sign(v - u²)·u², where u = g + weight_decay·w.

    Zaheer et al., NeurIPS 2018. Both moments start at 0 and get Adam's bias correction.
    """
    gradient = with_decay(gradient, weights, settings)
    first = slot(state, "first", weights).lerp_(gradient, 1 - settings.beta1)
    second, square = slot(state, "second", weights), gradient.square()
    second.addcmul_((second - square).sign_(), square, value=settings.beta2 - 1)
    weights.sub_(corrected_direction(first, second, step, settings, settings.eps or 1e-3), alpha=rate)
