"""Parakeet's encoder, the FastConformer (Rekesh et al., arXiv 2305.05084), as a chain of stages.

A clip of 3 s has only 38 frames, too few to repay reading a block's weights. So a block takes the frames of
all clips end to end. Only attention and the depthwise convolution look beyond a frame, and both are kept
within its clip.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedvox.models.core import padding
from fedvox.models.core.hardware import to_device
from fedvox.models.huggingface.stages import Stage

_GROUP_COST = padding.GPU_GROUP_COST // 10  # These scores are stored, unlike those of fused attention.


def conformer_stages(encoder: Any) -> list[Stage]:
    def subsample(mel: Tensor) -> Tensor:
        # The preprocessor's last frame is padding, and leaving it out equals masking it.
        hidden = encoder.subsampling(mel[:, :-1]) * encoder.input_scale
        return functional.dropout(hidden, encoder.dropout, encoder.subsampling.training)

    def block(layer: Any) -> Stage:
        return Stage(
            lambda hidden: layer(hidden, position_embeddings=encoder.encode_positions(hidden)),
            [layer],
            droppable=True,
            ragged=partial(_block, encoder, layer),
        )

    def subsample_singly(clips: Sequence[Tensor]) -> list[Tensor]:
        """The first convolution's output takes 3 MB for each second."""
        return [subsample(clip[None])[0] for clip in clips]

    return [Stage(subsample, [encoder.subsampling], ragged=subsample_singly), *map(block, encoder.layers)]


def _block(encoder: Any, layer: Any, clips: Sequence[Tensor]) -> Sequence[Tensor]:
    hidden, lengths = torch.cat(list(clips)).float(), [len(clip) for clip in clips]
    # Row n stands for the distance max(lengths) - n from a key to its query.
    positions = encoder.encode_positions(hidden.new_empty(1, max(lengths) + 1))[0]
    hidden = hidden.add(layer.feed_forward1(layer.norm_feed_forward1(hidden)), alpha=0.5)
    hidden = hidden + _attention(layer.self_attn, layer.norm_self_att(hidden), positions, lengths)
    hidden = hidden + _convolution(layer.conv, layer.norm_conv(hidden), lengths)
    hidden = hidden.add(layer.feed_forward2(layer.norm_feed_forward2(hidden)), alpha=0.5)
    return layer.norm_out(hidden).split(lengths)


def _attention(module: Any, hidden: Tensor, positions: Tensor, lengths: list[int]) -> Tensor:
    """With relative positions, as in Transformer-XL (Dai et al., arXiv 1901.02860, section 3.3)."""

    def by_head(projected: Tensor) -> Tensor:
        return projected.float().unflatten(1, (-1, module.head_dim))

    query, key, value = (by_head(linear(hidden)) for linear in (module.q_proj, module.k_proj, module.v_proj))
    distances, longest = by_head(module.relative_k_proj(positions)), max(lengths)
    queries = [(query + bias) * module.scaling for bias in (module.bias_u, module.bias_v)]
    sizes, paddings = _groups(tuple(lengths), hidden.device, padding.gains_from_padding(hidden.device))
    mixed = []
    # These products are small and each clip's have another shape, for which bfloat16 would compile a kernel.
    with torch.autocast(hidden.device.type, enabled=False):
        for group, *rows in zip(
            paddings, *(each.split(sizes) for each in (*queries, key, value)), strict=True
        ):
            of_content, of_distance, keys, values = (group.pad(each).transpose(1, 2) for each in rows)
            frames = keys.shape[2]
            near = distances[longest - frames + 1 : longest + frames + 1]
            scores = group.masked(_by_key(of_distance @ near.permute(1, 2, 0)) + of_content @ keys.mT)
            weights = functional.dropout(scores.softmax(3), module.attention_dropout, module.training)
            mixed.append(group.unpad((weights @ values).transpose(1, 2)))
    return module.o_proj(torch.cat(mixed).flatten(1))


@lru_cache(maxsize=1)  # Every block has the same clips.
def _groups(
    lengths: tuple[int, ...], device: torch.device, pads: bool
) -> tuple[list[int], list[padding.Padding]]:
    """The frames of each group of clips whose attention is computed together, and its padding."""
    groups = [lengths[members] for members in padding.similar_lengths(lengths, _GROUP_COST * pads)]
    return list(map(sum, groups)), [padding.Padding(group, device) for group in groups]


def _by_key(scores: Tensor) -> Tensor:
    """From [..., queries, distances], which fall from frames - 1 to -frames, to [..., queries, keys]."""
    frames = scores.shape[-2]
    return scores.flatten(-2)[..., frames - 1 : -1].unflatten(-1, (frames, -1))[..., :frames]


def _convolution(module: Any, hidden: Tensor, lengths: list[int]) -> Tensor:
    gated, gap = functional.glu(_pointwise(module.pointwise_conv1, hidden)), module.padding
    # Zeros between the clips stand for each one's own padding.
    places = np.arange(len(hidden)) + gap * np.repeat(np.arange(len(lengths)), lengths)
    rows = to_device(places, hidden.device)
    spaced = gated.new_zeros(places[-1] + 1, gated.shape[1]).index_copy(0, rows, gated)
    depthwise, norm = module.depthwise_conv, module.norm
    # As an image of one row with its channels last, so that nothing is transposed.
    image = spaced[None, None].permute(0, 3, 1, 2)
    image = functional.conv2d(
        image, depthwise.weight[:, :, None], depthwise.bias, padding=(0, gap), groups=depthwise.groups
    )
    hidden = image.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, rows)
    # Always the seed's statistics: a batch's own would mix its clips, and new ones would bypass the noise.
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    hidden = torch.addcmul(norm.bias - norm.running_mean * scale, hidden, scale)
    return _pointwise(module.pointwise_conv2, module.activation(hidden))


def _pointwise(convolution: Any, hidden: Tensor) -> Tensor:
    return functional.linear(hidden, convolution.weight.squeeze(2), convolution.bias)
