"""A pre-LayerNorm block for training on a CPU, with its gradient written out.

It computes what `transformer.Block` does, and a test holds it to that. It is faster because PyTorch's fused
attention has no dropout on a CPU, because autograd undoes a gather with a scatter into zeros, and because
on a user's few clips a graph of small nodes costs a good part of what their matrix products do.
"""

from typing import Any

import torch
from torch import Tensor

from fedvox.models.core.cpu_products import product
from fedvox.models.transformer.dropout import Dropout
from fedvox.models.transformer.packing import Packing

_EPS = 1e-5  # nn.LayerNorm's
_ALL = [True] * 3  # a norm's gradients: of its input, its gain and its bias
_norm_backward = torch.ops.aten.native_layer_norm_backward.default
_relu_backward = torch.ops.aten.threshold_backward.grad_input


class CpuBlock(torch.autograd.Function):
    """Products and their operands have `dtype`. The residual stream and the norms keep the input's."""

    @staticmethod
    def forward(
        ctx: Any, dtype: torch.dtype, hidden: Tensor, packing: Packing, dropout: Dropout, *weights: Tensor
    ) -> Tensor:
        gain_1, bias_1, qkv, out, gain_2, bias_2, up, down = weights
        qkv, out, up, down = (each.to(dtype) for each in (qkv, out, up, down))
        normed_1, *moments_1 = torch.native_layer_norm(hidden, gain_1.shape, gain_1, bias_1, _EPS)
        normed_1 = normed_1.to(dtype)
        projected = product(normed_1, qkv.T)
        if not packing.few_shapes:  # oneDNN would compile a kernel for each group.
            projected = projected.to(hidden.dtype)
        mixed, attention = _attend(projected, packing, dropout)
        mixed = mixed.to(dtype)
        middle = product(mixed, out.T).to(hidden.dtype).add_(hidden)
        normed_2, *moments_2 = torch.native_layer_norm(middle, gain_2.shape, gain_2, bias_2, _EPS)
        normed_2 = normed_2.to(dtype)
        active = product(normed_2, up.T).relu_()
        if dropout.rate:
            active.mul_(dropout.mask(active))
        weights = gain_1, bias_1, qkv, out, gain_2, bias_2, up, down
        ctx.save_for_backward(hidden, normed_1, mixed, middle, normed_2, active, *weights)
        ctx.rest = packing, dropout.rate, moments_1, moments_2, attention
        return product(active, down.T).to(hidden.dtype).add_(middle)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        hidden, normed_1, mixed, middle, normed_2, active, *weights = ctx.saved_tensors
        gain_1, bias_1, qkv, out, gain_2, bias_2, up, down = weights
        trains_qkv, trains_out, _, _, trains_up, trains_down = ctx.needs_input_grad[6:]
        packing, rate, moments_1, moments_2, attention = ctx.rest
        del ctx.rest
        (d_result,), dtype = gradients, active.dtype

        d_output = d_result.to(dtype)
        d_down = product(d_output.T, active) if trains_down else None
        d_active = product(d_output / (1 - rate) if rate else d_output, down)
        _relu_backward(d_active, active, 0, grad_input=d_active)  # A dropped unit is 0, like an inactive one.
        d_up = product(d_active.T, normed_2) if trains_up else None
        d_middle, *d_norm_2 = _norm_backward(
            product(d_active, up).to(hidden.dtype), middle, gain_2.shape, *moments_2, gain_2, bias_2, _ALL
        )
        d_middle += d_result

        d_output = d_middle.to(dtype)
        d_out = product(d_output.T, mixed) if trains_out else None
        d_projected = _attend_backward(product(d_output, out), packing, attention).to(dtype)
        d_qkv = product(d_projected.T, normed_1) if trains_qkv else None
        d_hidden, *d_norm_1 = _norm_backward(
            product(d_projected, qkv).to(hidden.dtype), hidden, gain_1.shape, *moments_1, gain_1, bias_1, _ALL
        )
        d_hidden += d_middle
        return None, d_hidden, None, None, *d_norm_1, d_qkv, d_out, *d_norm_2, d_up, d_down


def _attend(qkv: Tensor, packing: Packing, dropout: Dropout) -> tuple[Tensor, list[tuple[Tensor, ...]]]:
    """[frames, width], and what the gradient needs of each group."""
    size = qkv.shape[1] // (3 * packing.heads)
    slots = qkv.view(-1, size).index_select(0, packing.spread_qkv).view(3, -1, size)
    mixed = slots.new_empty(slots.shape[1:])
    saved: list[tuple[Tensor, ...]] = []
    for group in packing.groups:
        query, key, value = slots[:, group.slots].view(3, -1, group.frames, size).unbind()
        weights = torch.baddbmm(group.bias.to(qkv.dtype), query, key.mT, alpha=size**-0.5).softmax(-1)
        kept = dropout(weights)
        torch.bmm(kept, value, out=mixed[group.slots].view_as(value))
        saved.append((query, key, value, weights, kept))
    return mixed.index_select(0, packing.collect).view(qkv.shape[0], -1), saved


def _attend_backward(d_mixed: Tensor, packing: Packing, saved: list[tuple[Tensor, ...]]) -> Tensor:
    frames, size = d_mixed.shape[0], d_mixed.shape[1] // packing.heads
    d_mixed = d_mixed.to(saved[0][0].dtype).view(-1, size).index_select(0, packing.spread)
    d_mixed.index_fill_(0, packing.padding, 0)
    d_slots = d_mixed.new_empty(3, *d_mixed.shape)
    for group, (query, key, value, weights, kept) in zip(packing.groups, saved, strict=True):
        d_query, d_key, d_value = d_slots[:, group.slots].view(3, *value.shape).unbind()
        d_heads = d_mixed[group.slots].view_as(value)
        torch.bmm(kept.mT, d_heads, out=d_value)
        # Through dropout and softmax at once: with p = kept * d_kept, d_scores = p - weights * sum(p).
        d_scores = torch.bmm(d_heads, value.mT).mul_(kept)
        d_scores.addcmul_(weights, d_scores.sum(-1, keepdim=True), value=-1)
        d_query.baddbmm_(d_scores, key, beta=0, alpha=size**-0.5)
        d_key.baddbmm_(d_scores.mT, query, beta=0, alpha=size**-0.5)
    d_qkv = d_slots.view(-1, size).index_select(0, packing.collect_qkv).view(frames, -1)
    d_qkv[packing.real_rows :] = 0
    return d_qkv
