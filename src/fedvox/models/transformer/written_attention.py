"""Attention within each utterance of an unpadded batch, with its gradient written out."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from fedvox.models.core.hardware import has_bfloat16
from fedvox.models.transformer.dropout import Dropout
from fedvox.models.transformer.packing import Packing

Backward = Callable[[Tensor], Tensor]  # from the gradient of the result to that of the projections
# From the fused projections [frames, 3 * width] to [frames, width].
Attention = Callable[[Tensor, Dropout], tuple[Tensor, Backward]]

_FLASH_HEAD_SIZES = range(8, 193, 8)  # Some GPUs have no gradient for larger heads under dropout.
# PyTorch's public `varlen_attn` calls the same two operators, but without dropout.
_flash_forward = torch.ops.aten._flash_attention_forward.default
_flash_backward = torch.ops.aten._flash_attention_backward.default


def written_attention(packing: Packing, hidden: Tensor) -> Attention | None:
    """The attention for a block with this input, unless its device or precision has none."""
    if hidden.is_cpu:
        return partial(_by_group, packing)
    has_flash = hidden.is_cuda and torch.is_autocast_enabled("cuda") and _has_flash(hidden.device)
    if has_flash and hidden.shape[1] // packing.heads in _FLASH_HEAD_SIZES:
        return partial(_flash, packing)
    return None


@cache
def _has_flash(device: torch.device) -> bool:
    return torch.backends.cuda.is_flash_attention_available() and has_bfloat16(device)


def _flash(packing: Packing, qkv: Tensor, dropout: Dropout) -> tuple[Tensor, Backward]:
    """FlashAttention (Dao, arXiv 2307.08691) reads the utterances where they lie."""
    query, key, value = qkv.view(len(qkv), 3, packing.heads, -1).unbind(1)
    settings = packing.bounds, packing.bounds, packing.longest, packing.longest, dropout.rate, False
    mixed, log_sums, *generator_state, _ = _flash_forward(query, key, value, *settings, False)

    def backward(d_mixed: Tensor) -> Tensor:
        saved = query, key, value, mixed, log_sums
        parts = _flash_backward(d_mixed.view_as(mixed), *saved, *settings, *generator_state)
        return torch.cat([each.flatten(1) for each in parts], 1)

    return mixed.flatten(1), backward


def _by_group(packing: Packing, qkv: Tensor, dropout: Dropout) -> tuple[Tensor, Backward]:
    """PyTorch's fused attention has no dropout on a CPU, and autograd undoes a gather with a slow scatter."""
    dtype = qkv.dtype
    if not packing.few_shapes:  # In bfloat16, oneDNN would compile a kernel for each group.
        qkv = qkv.to(torch.promote_types(dtype, torch.float32))
    size = qkv.shape[1] // (3 * packing.heads)
    slots = qkv.view(-1, size).index_select(0, packing.layout.spread_qkv).view(3, -1, size)
    mixed = slots.new_empty(slots.shape[1:])
    saved: list[tuple[Tensor, ...]] = []
    for group in packing.layout.groups:
        query, key, value = slots[:, group.slots].view(3, -1, group.frames, size).unbind()
        weights = torch.baddbmm(group.bias.to(qkv.dtype), query, key.mT, alpha=size**-0.5).softmax(-1)
        kept = dropout(weights)
        torch.bmm(kept, value, out=mixed[group.slots].view_as(value))
        saved.append((query, key, value, weights, kept))
    mixed = mixed.index_select(0, packing.layout.collect).view(qkv.shape[0], -1)
    return mixed.to(dtype), partial(_by_group_backward, packing, saved)


def _by_group_backward(packing: Packing, saved: list[tuple[Tensor, ...]], d_mixed: Tensor) -> Tensor:
    frames, size, dtype = d_mixed.shape[0], d_mixed.shape[1] // packing.heads, d_mixed.dtype
    d_mixed = d_mixed.to(saved[0][0].dtype).view(-1, size).index_select(0, packing.layout.spread)
    d_mixed.index_fill_(0, packing.layout.padding, 0)
    d_slots = d_mixed.new_empty(3, *d_mixed.shape)
    for group, (query, key, value, weights, kept) in zip(packing.layout.groups, saved, strict=True):
        d_query, d_key, d_value = d_slots[:, group.slots].view(3, *value.shape).unbind()
        d_heads = d_mixed[group.slots].view_as(value)
        torch.bmm(kept.mT, d_heads, out=d_value)
        # Through dropout and softmax at once: with p = kept * d_kept, d_scores = p - weights * sum(p).
        d_scores = torch.bmm(d_heads, value.mT).mul_(kept)
        d_scores.addcmul_(weights, d_scores.sum(-1, keepdim=True), value=-1)
        d_query.baddbmm_(d_scores, key, beta=0, alpha=size**-0.5)
        d_key.baddbmm_(d_scores.mT, query, beta=0, alpha=size**-0.5)
    d_qkv = d_slots.view(-1, size).index_select(0, packing.layout.collect_qkv).view(frames, -1)
    d_qkv[packing.real_rows :] = 0
    return d_qkv.to(dtype)
