"""Float32 linear layers through oneDNN. PyTorch's default, MKL, is much slower on AMD processors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_FEWEST_ROWS, _FEWEST_WEIGHTS = 64, 1 << 16  # Smaller products gain less than oneDNN's set-up costs.
_AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


class OneDnnLinear(TorchFunctionMode):
    """While this lasts, large linear layers with frozen weights take the faster way."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.linear and len(args) == 3 and _gains(*args[:2]):
            return _FrozenLinear.apply(*args)
        return function(*args, **(kwargs or {}))


def _gains(inputs: Tensor, weight: Tensor) -> bool:
    return (
        _AVAILABLE
        and inputs.is_cpu
        and inputs.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not (weight.requires_grad and torch.is_grad_enabled())
        and weight.numel() >= _FEWEST_WEIGHTS
        and inputs.numel() >= _FEWEST_ROWS * inputs.shape[-1]
    )


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), (gradient,) = ctx.saved_tensors, gradients
        of_inputs, _, of_bias = ctx.needs_input_grad
        return (
            gradient @ weight if of_inputs else None,
            None,
            gradient.reshape(-1, len(weight)).sum(0) if of_bias else None,
        )
