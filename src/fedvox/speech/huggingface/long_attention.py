"""Attention over Whisper's 1,500 frames through oneDNN. PyTorch's fused attention multiplies with MKL."""

from typing import Any

import torch
from torch import Tensor

from fedvox.speech.cpu_products import MKL_IS_SLOW, onednn_linear, product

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
