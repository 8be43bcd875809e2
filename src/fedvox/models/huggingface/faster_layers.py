"""Faster ways to compute the linear layers and the attention inside the modules of transformers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedvox.models.core.cpu_products import HAS_BOTH_LIBRARIES, onednn_linear, product
from fedvox.models.huggingface.long_attention import attend_in_blocks, is_long_and_plain

_FEWEST_ROWS, _FEWEST_WEIGHTS = 64, 1 << 16  # Smaller products gain less than oneDNN's set-up costs.


class FasterLayers(TorchFunctionMode):
    """While this lasts, linear layers with frozen weights and long attention take a faster way.

    Autocast rounds a frozen weight anew at every use. This keeps the rounded copy until the weight changes.
    """

    def __init__(self) -> None:
        super().__init__()
        self._rounded: dict[Tensor, tuple[tuple[int, int], Tensor]] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.linear and len(args) == 3:
            return self._linear(*args)
        if function is functional.scaled_dot_product_attention and is_long_and_plain(args, kwargs or {}):
            return attend_in_blocks(args[0], args[1], args[2], (kwargs or {}).get("scale"))
        return function(*args, **(kwargs or {}))

    def _linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if torch.is_autocast_enabled(inputs.device.type):
            if isinstance(weight, nn.Parameter) and not weight.requires_grad:
                weight = self._rounded_weight(weight)
        elif _gains_from_onednn(inputs, weight):
            return _FrozenLinear.apply(inputs, weight, bias)
        return functional.linear(inputs, weight, bias)

    def _rounded_weight(self, weight: Tensor) -> Tensor:
        state = weight.data_ptr(), weight._version
        if weight not in self._rounded or self._rounded[weight][0] != state:
            self._rounded[weight] = state, weight.to(torch.get_autocast_dtype(weight.device.type))
        return self._rounded[weight][1]


def _gains_from_onednn(inputs: Tensor, weight: Tensor) -> bool:
    return (
        HAS_BOTH_LIBRARIES
        and inputs.is_cpu
        and inputs.dtype == torch.float32
        and not (weight.requires_grad and torch.is_grad_enabled())
        and weight.numel() >= _FEWEST_WEIGHTS
        and inputs.numel() >= _FEWEST_ROWS * inputs.shape[-1]
    )


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        return onednn_linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), (gradient,) = ctx.saved_tensors, gradients
        of_inputs, _, of_bias = ctx.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            product(rows, weight).view(*gradient.shape[:-1], -1) if of_inputs else None,
            None,
            rows.sum(0) if of_bias else None,
        )
