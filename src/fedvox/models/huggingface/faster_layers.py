"""Faster ways to compute the linear layers and the attention inside the modules of transformers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedvox.models.core.cpu_products import HAS_BOTH_LIBRARIES, MKL_IS_SLOW, onednn_linear, product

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


_FEWEST_FRAMES = 1000  # Shorter attention gains less than compiling kernels for its length costs.
_QUERIES_AT_ONCE = 500  # so that their scores stay in the processor's cache
# This serves a query whose largest score is between about -14 and 42, as nearly all of Whisper's are.
_SHIFT = 50
_SMALLEST_SUM, _LARGEST_SUM = 1e-28, 1e-3


def is_long_and_plain(tensors: tuple[Tensor, ...], options: dict[str, Any]) -> bool:
    """Judged by the arguments of `scaled_dot_product_attention`. Plain is no gradient, mask or dropout."""
    return (
        MKL_IS_SLOW
        and len(tensors) == 3
        and not torch.is_grad_enabled()
        and tensors[0].is_cpu
        and tensors[0].ndim == 4
        and tensors[0].shape == tensors[1].shape == tensors[2].shape
        and tensors[0].shape[2] >= _FEWEST_FRAMES
        and options.get("attn_mask") is None
        and not (options.get("dropout_p") or options.get("is_causal"))
    )


def attend_in_blocks(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Each is [clips, heads, frames, channels]. In the result's memory, a frame's heads lie together."""
    clips, heads, frames, channels = query.shape
    scale = channels**-0.5 if scale is None else scale
    query = query if scale == 1 else query * scale
    query, key, value = (each.to(value.dtype).contiguous() for each in (query, key, value))
    mixed = value.new_empty(clips, frames, heads, channels).transpose(1, 2)
    for clip in range(clips):
        for head in range(heads):
            for first in range(0, frames, _QUERIES_AT_ONCE):
                block = clip, head, slice(first, first + _QUERIES_AT_ONCE)
                mixed[block] = _attend(query[block], key[clip, head], value[clip, head])
    return mixed


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """softmax(queries keys') values.

    A softmax takes as long as both products. oneDNN can apply a sigmoid as it multiplies, and far below 0
    that is the exponential: sigmoid(x) = exp(x) (1 - sigmoid(x)). So a sum of sigmoids below 1e-3 proves each
    of them right to 1e-3, which is finer than bfloat16. Any other sum sends the block through the softmax.
    """
    if queries.dtype == torch.bfloat16:
        weights = onednn_linear(queries, keys, keys.new_full((len(keys),), -_SHIFT), "sigmoid")
        sums = weights.sum(-1, keepdim=True)
        least, most = sums.aminmax()
        if least > _SMALLEST_SUM and most < _LARGEST_SUM:
            return product(weights, values).div_(sums)
    return product(product(queries, keys.T).softmax(-1), values)
