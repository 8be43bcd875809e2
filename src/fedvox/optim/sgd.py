"""SGD with momentum."""

from torch import Tensor

from fedvox.optim.parts import State, slot, with_decay
from fedvox.optim.settings import ServerSettings


def sgd(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> None:
    """b = momentum·b + g + weight_decay·w and w -= rate·b.

    On the server this is FedAvgM (Hsu et al., arXiv 1909.06335). Without momentum it keeps no state.
    """
    update = with_decay(gradient, weights, settings)
    if settings.momentum:
        update = slot(state, "velocity", weights).mul_(settings.momentum).add_(update)
    weights.sub_(update, alpha=rate)
