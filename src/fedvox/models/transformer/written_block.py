"""A pre-LayerNorm block for training, with its gradient written out.

It computes what `transformer.Block` does, and a test holds it to that. It is faster because it starts far
fewer operations than autograd and autocast would, and each costs a good part of what a matrix product does.
"""

from typing import Any

import torch
from torch import Tensor

from fedvox.models.core.cpu_products import product
from fedvox.models.transformer.dropout import Dropout
from fedvox.models.transformer.written_attention import Attention

_EPS = 1e-5  # nn.LayerNorm's
_ALL = [True] * 3  # a norm's gradients: of its input, its gain and its bias
_norm_backward = torch.ops.aten.native_layer_norm_backward.default
_relu_backward = torch.ops.aten.threshold_backward.grad_input


class WrittenBlock(torch.autograd.Function):
    """Products and their operands have `dtype`. The residual stream and the norms keep the input's."""

    @staticmethod
    def forward(
        ctx: Any, dtype: torch.dtype, hidden: Tensor, attention: Attention, dropout: Dropout, *weights: Tensor
    ) -> Tensor:
        gain_1, bias_1, qkv, out, gain_2, bias_2, up, down = weights
        qkv, out, up, down = (each.to(dtype) for each in (qkv, out, up, down))
        normed_1, *moments_1 = torch.native_layer_norm(hidden, gain_1.shape, gain_1, bias_1, _EPS)
        normed_1 = normed_1.to(dtype)
        mixed, attention_backward = attention(product(normed_1, qkv.T), dropout)
        middle = _widened(mixed, out.T, hidden.dtype).add_(hidden)
        normed_2, *moments_2 = torch.native_layer_norm(middle, gain_2.shape, gain_2, bias_2, _EPS)
        normed_2 = normed_2.to(dtype)
        active = dropout.in_place(product(normed_2, up.T).relu_())
        weights = gain_1, bias_1, qkv, out, gain_2, bias_2, up, down
        ctx.save_for_backward(hidden, normed_1, mixed, middle, normed_2, active, *weights)
        ctx.rest = dropout.rate, moments_1, moments_2, attention_backward
        return _widened(active, down.T, hidden.dtype).add_(middle)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        hidden, normed_1, mixed, middle, normed_2, active, *weights = ctx.saved_tensors
        gain_1, bias_1, qkv, out, gain_2, bias_2, up, down = weights
        trains_qkv, trains_out, _, _, trains_up, trains_down = ctx.needs_input_grad[6:]
        rate, moments_1, moments_2, attention_backward = ctx.rest
        del ctx.rest
        (d_result,), dtype, wide = gradients, active.dtype, hidden.dtype

        d_output = d_result.to(dtype)
        d_down = _widened(d_output.T, active, wide) if trains_down else None
        d_active = product(d_output / (1 - rate) if rate else d_output, down)
        _relu_backward(d_active, active, 0, grad_input=d_active)  # A dropped unit is 0, like an inactive one.
        d_up = _widened(d_active.T, normed_2, wide) if trains_up else None
        d_middle, *d_norm_2 = _norm_backward(
            _widened(d_active, up, wide), middle, gain_2.shape, *moments_2, gain_2, bias_2, _ALL
        )
        d_middle += d_result

        d_output = d_middle.to(dtype)
        d_out = _widened(d_output.T, mixed, wide) if trains_out else None
        d_projected = attention_backward(product(d_output, out))
        d_qkv = _widened(d_projected.T, normed_1, wide) if trains_qkv else None
        d_hidden, *d_norm_1 = _norm_backward(
            _widened(d_projected, qkv, wide), hidden, gain_1.shape, *moments_1, gain_1, bias_1, _ALL
        )
        d_hidden += d_middle
        return None, d_hidden, None, None, *d_norm_1, d_qkv, d_out, *d_norm_2, d_up, d_down


def _widened(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """`left @ right` in `dtype`. A GPU sums in float32 anyway, and can store that without a second pass."""
    return torch.mm(left, right, out_dtype=dtype) if left.is_cuda else product(left, right).to(dtype)
