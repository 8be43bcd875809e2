"""AdaGrad."""

from torch import Tensor

from fedvox.optim.parts import State, slot, with_decay
from fedvox.optim.settings import ServerSettings


def adagrad(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> None:
    """v += u² and w -= rate·u / (sqrt(v) + eps), where u = g + weight_decay·w and v starts at 0.

    Duchi, Hazan and Singer, JMLR 12 (2011).
    """
    gradient = with_decay(gradient, weights, settings)
    squares = slot(state, "squares", weights).addcmul_(gradient, gradient)
    weights.addcdiv_(gradient, squares.sqrt().add_(settings.eps or 1e-10), value=-rate)
