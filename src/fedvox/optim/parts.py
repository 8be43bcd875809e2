"""Steps that several optimizers share."""

import torch
from torch import Tensor

from fedvox.optim.settings import ServerSettings

State = dict[str, Tensor]  # what an optimizer remembers of one layer


def slot(state: dict[str, Tensor], name: str, weights: Tensor) -> Tensor:
    """The state tensor of that name, which starts as zeros."""
    if name not in state:
        state[name] = torch.zeros_like(weights)
    return state[name]


def with_decay(update: Tensor, weights: Tensor, settings: ServerSettings) -> Tensor:
    """update + weight_decay·weights. Without decay this is `update` itself, not a copy."""
    return update.add(weights, alpha=settings.weight_decay) if settings.weight_decay else update


def adam_direction(
    gradient: Tensor, state: dict[str, Tensor], step: int, settings: ServerSettings, eps: float
) -> Tensor:
    """Update m = beta1·m + (1 - beta1)·g and v = beta2·v + (1 - beta2)·g², and return their direction."""
    first = slot(state, "first", gradient).lerp_(gradient, 1 - settings.beta1)
    second = slot(state, "second", gradient).mul_(settings.beta2)
    second.addcmul_(gradient, gradient, value=1 - settings.beta2)
    return corrected_direction(first, second, step, settings, eps)


def corrected_direction(
    first: Tensor, second: Tensor, step: int, settings: ServerSettings, eps: float
) -> Tensor:
    """m' / (sqrt(v') + eps) in a new tensor, with m' = m / (1 - beta1^t), v' likewise and t = step + 1."""
    root = second.div(1 - settings.beta2 ** (step + 1)).sqrt_().add_(eps)
    return torch.div(first, root, out=root).div_(1 - settings.beta1 ** (step + 1))


def trust_ratio(weights: Tensor, update: Tensor, coefficient: float = 1.0, eps: float = 0.0) -> Tensor:
    """coefficient·‖weights‖ / (‖update‖ + eps), or 1 if either norm is 0."""
    # In float32 the squares of entries below 1e-19 underflow, and a tiny update would pass for none.
    weights_norm = torch.linalg.vector_norm(weights, dtype=torch.float64)
    update_norm = torch.linalg.vector_norm(update, dtype=torch.float64)
    ratio = coefficient * weights_norm / (update_norm + eps)
    ratio = torch.where((weights_norm == 0) | (update_norm == 0), 1.0, ratio)
    # The momentum of a layer that gets no gradient fades until the ratio would round to infinity.
    return ratio.clamp(max=torch.finfo(weights.dtype).max).to(weights.dtype)
