"""The update rule of each built-in optimizer, as a function of one layer."""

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


def adam(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> None:
    """w -= rate·m / (sqrt(v) + eps), with m and v the bias-corrected moments of g + weight_decay·w.

    Kingma and Ba, arXiv 1412.6980.
    """
    gradient = with_decay(gradient, weights, settings)
    weights.sub_(adam_direction(gradient, state, step, settings, settings.eps or 1e-8), alpha=rate)


def adamw(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> None:
    """w -= rate·(m / (sqrt(v) + eps) + weight_decay·w), with m and v the bias-corrected moments of g.

    Loshchilov and Hutter, arXiv 1711.05101.
    """
    direction = adam_direction(gradient, state, step, settings, settings.eps or 1e-8)
    weights.sub_(with_decay(direction, weights, settings), alpha=rate)


def adagrad(
    weights: Tensor, gradient: Tensor, state: State, step: int, rate: float, settings: ServerSettings
) -> None:
    """v += u² and w -= rate·u / (sqrt(v) + eps), where u = g + weight_decay·w and v starts at 0.

    Duchi, Hazan and Singer, JMLR 12 (2011).
    """
    gradient = with_decay(gradient, weights, settings)
    squares = slot(state, "squares", weights).addcmul_(gradient, gradient)
    weights.addcdiv_(gradient, squares.sqrt().add_(settings.eps or 1e-10), value=-rate)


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
