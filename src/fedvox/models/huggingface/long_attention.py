"""Attention over Whisper's 1,500 frames through oneDNN. PyTorch's fused attention multiplies with MKL."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from fedvox.models.core.cpu_products import MKL_IS_SLOW, onednn_linear, product

_FEWEST_FRAMES = 1000  # Shorter attention gains less than compiling kernels for its length costs.
_QUERIES_AT_ONCE = 500  # so that their scores stay in the processor's cache
# This serves a query whose largest score is between about -14 and 42, as nearly all of Whisper's are.
_SHIFT = 50
_SMALLEST_SUM, _LARGEST_SUM = 1e-28, 1e-3


def is_long_and_plain(tensors: tuple[Tensor, ...], options: dict[str, Any]) -> bool:
    """Judged by the arguments of `scaled_dot_product_attention`. Plain is with no mask and no dropout."""
    return (
        MKL_IS_SLOW
        and len(tensors) == 3
        and tensors[0].is_cpu
        and tensors[0].ndim == 4
        and tensors[0].shape == tensors[1].shape == tensors[2].shape
        and tensors[0].shape[2] >= _FEWEST_FRAMES
        and options.get("attn_mask") is None
        and not (options.get("dropout_p") or options.get("is_causal"))
    )


def attend_in_blocks(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Each is [clips, heads, frames, channels]. In the result's memory, a frame's heads lie together."""
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    query = query if scale == 1 else query * scale
    return _Attention.apply(*(tensor.to(value.dtype).contiguous() for tensor in (query, key, value)))


class _Attention(torch.autograd.Function):
    """O = P V with P = softmax(Q K'). The backward pass computes P again, to keep memory linear."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        clips, heads, frames, channels = query.shape
        mixed = value.new_empty(clips, frames, heads, channels).transpose(1, 2)
        ctx.sums = []
        for head, block in _blocks(query):
            weights, sums = _weights(query[block], key[head])
            mixed[block] = (
                product(weights, value[head]) if sums is None else product(weights, value[head]) / sums
            )
            ctx.sums.append(sums)
        ctx.save_for_backward(query, key, value, mixed)
        return mixed

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """dV = P' dO, and the scores' gradient is P * (dO V' - rowsum(dO * O)) (arXiv 2205.14135).

        The row sums ride along as one more channel, so that a single kernel gives the scores' gradient.
        """
        (query, key, value, mixed), (of_mixed,) = ctx.saved_tensors, gradients
        row_sums = (of_mixed.float() * mixed).sum(-1, keepdim=True).to(value.dtype)
        of_mixed = torch.cat([of_mixed, row_sums, torch.zeros_like(row_sums)], -1)  # oneDNN reads pairs.
        value = torch.nn.functional.pad(value, (0, 2), value=-1)
        of_query = torch.empty_like(query)
        of_key, of_value = torch.zeros(2, *key.mT.shape)
        for (head, block), sums in zip(_blocks(query), ctx.sums, strict=True):
            if sums is None:
                weights, of_block = _softmax(query[block], key[head]), of_mixed[block]
            else:
                weights, of_block = _sigmoids(query[block], key[head]), of_mixed[block] / sums
            of_scores = torch.ops.mkldnn._linear_pointwise.binary(of_block, weights, value[head], None, "mul")
            of_query[block] = product(of_scores, key[head])
            of_key[head] += product(query[block].T, of_scores)
            of_value[head] += product(of_block[:, :-2].T.contiguous(), weights)
        return of_query, of_key.mT.to(key.dtype), of_value.mT.to(key.dtype)


def _blocks(query: Tensor) -> Iterator[tuple[tuple[int, int], tuple[int, int, slice]]]:
    """The index of each head of each clip, with that of each block of its queries."""
    clips, heads, frames, _ = query.shape
    for clip, head, first in itertools.product(
        range(clips), range(heads), range(0, frames, _QUERIES_AT_ONCE)
    ):
        yield (clip, head), (clip, head, slice(first, first + _QUERIES_AT_ONCE))


def _weights(queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor | None]:
    """softmax(queries keys'): as it is, or as weights and the row sums that they must be divided by.

    A softmax takes as long as both products. oneDNN can apply a sigmoid as it multiplies, and far below 0
    that is the exponential: sigmoid(x) = exp(x) (1 - sigmoid(x)). So a sum of sigmoids below 1e-3 proves each
    of them right to 1e-3, which is finer than bfloat16. Any other sum sends the block through the softmax.
    """
    if queries.dtype == torch.bfloat16:
        weights = _sigmoids(queries, keys)
        sums = weights.sum(-1, keepdim=True)
        least, most = sums.aminmax()
        if least > _SMALLEST_SUM and most < _LARGEST_SUM:
            return weights, sums
    return _softmax(queries, keys), None


def _sigmoids(queries: Tensor, keys: Tensor) -> Tensor:
    return onednn_linear(queries, keys, keys.new_full((len(keys),), -_SHIFT), "sigmoid")


def _softmax(queries: Tensor, keys: Tensor) -> Tensor:
    return product(queries, keys.T).softmax(-1)
