"""Whisper's decoder, run through the modules of transformers, but without wasted projections.

The tests hold both passes to the logits of transformers' own forward pass.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedvox.decoding.timing import token_starts
from fedvox.models.core import padding
from fedvox.models.core.hardware import computing_in, to_device
from fedvox.models.huggingface.faster_layers import FasterLayers
from fedvox.models.whisper.padding import padded_bias

Attend = Callable[[Any, Tensor], Tensor]  # an attention module and its input, to the heads' mixed values


def teacher_forced(
    decoder: Any, layers: Sequence[Any], audio: Sequence[Tensor], inputs: Sequence[Sequence[int]]
) -> Tensor:
    """The decoder's output [all tokens, width], given each clip's encoder output and input tokens."""
    counts, device = [len(each) for each in inputs], audio[0].device
    tokens = to_device(np.fromiter(chain(*inputs), np.int64), device)
    positions = to_device(np.concatenate([np.arange(count) for count in counts]), device)
    hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[positions]
    hidden = functional.dropout(hidden, decoder.dropout, decoder.training)
    arrangement = _all_clips_at_once if padding.gains_from_padding(device) else _clip_by_clip
    attentions = arrangement(audio, counts, decoder.config.max_source_positions)
    for layer in layers:
        hidden = _block(layer, hidden, *attentions)
    return decoder.layer_norm(hidden)


def _all_clips_at_once(audio: Sequence[Tensor], counts: list[int], window: int) -> tuple[Attend, Attend]:
    """Attention to the text and to the audio, for clips with so many tokens each, in padded batches."""
    frames, lengths = torch.cat(list(audio)), list(map(len, audio))
    of_text, of_audio = (padding.Padding(each, frames.device) for each in (counts, lengths))
    bias = padded_bias(lengths, window, frames.device)

    def attend_to_text(attention: Any, hidden: Tensor) -> Tensor:
        query, key, value = (
            of_text.pad(each(hidden)) for each in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        return of_text.unpad(_attend(attention, query, key, value, causal=True))  # No token sees the padding.

    def attend_to_audio(attention: Any, hidden: Tensor) -> Tensor:
        key, value = (of_audio.pad(each(frames)) for each in (attention.k_proj, attention.v_proj))
        return of_text.unpad(_attend(attention, of_text.pad(attention.q_proj(hidden)), key, value, bias))

    return attend_to_text, attend_to_audio


def _clip_by_clip(audio: Sequence[Tensor], counts: list[int], window: int) -> tuple[Attend, Attend]:
    """The same with the least arithmetic, for a CPU."""
    biases = [padded_bias([len(frames)], window, frames.device) for frames in audio]
    flat_biases = [None if bias is None else bias.flatten() for bias in biases]

    def attend_to_text(attention: Any, hidden: Tensor) -> Tensor:
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        # On a sentence's few tokens, attention is faster in float32.
        projected = [each(hidden).to(hidden.dtype) for each in projections]
        clips = zip(*(each.split(counts) for each in projected), strict=True)
        with computing_in("float32", torch.device("cpu")):
            return torch.cat(
                [_attend(attention, query, key, value, causal=True) for query, key, value in clips]
            )

    def attend_to_audio(attention: Any, hidden: Tensor) -> Tensor:
        queries = attention.q_proj(hidden)
        # Folding saves two products with every frame, and costs one for every token of every head.
        if len(queries) <= len(audio) * attention.head_dim // 2 and not (
            attention.dropout and attention.training
        ):
            return _attend_folded(attention, queries, counts, audio, flat_biases)
        keys, values = (map(each, audio) for each in (attention.k_proj, attention.v_proj))
        clips = zip(queries.split(counts), keys, values, biases, strict=True)
        return torch.cat([_attend(attention, *clip) for clip in clips])

    return attend_to_text, attend_to_audio


def fitting_heads(listed: list[Sequence[int]] | None, blocks: int, heads: int) -> list[Sequence[int]]:
    """The alignment heads of a checkpoint, if its decoder has them. Otherwise all of the upper half."""
    if listed and all(block < blocks and head < heads for block, head in listed):
        return listed
    return [[block, head] for block in range(blocks // 2, blocks) for head in range(heads)]


class WhisperDecoding:
    """Decoding a token at a time, with the keys and values of the text so far kept."""

    def __init__(
        self,
        decoder: Any,
        head: Callable[[Tensor], Tensor],
        audio: Sequence[Tensor],
        alignment_heads: Sequence[Sequence[int]],
        faster_layers: FasterLayers,
    ) -> None:
        """`alignment_heads` are those whose attention follows the speech, each as (block, head)."""
        self._decoder, self._head, self._read = decoder, head, 0
        self._clips = self._audio = torch.stack(
            list(audio)
        )  # [clips, frames, width]: all, and those that go on
        self._faster_layers = faster_layers
        self._text: dict[Any, list[Tensor]] = {}  # by module: keys and values, [clips, tokens, width]
        # The number of each row's clip, and then the tokens that it has read.
        self._rows: list[tuple[int, ...]] = [(clip,) for clip in range(len(audio))]
        self._step_queries: list[Tensor] = []  # of each block's attention to the audio
        self._queries: dict[tuple[int, ...], Tensor] = {}  # the alignment heads' after each such row
        count = decoder.layers[0].encoder_attn.num_heads
        self._heads = to_device(
            np.array([count * block + head for block, head in alignment_heads]), audio[0].device
        )

    def step(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        positions = self._decoder.embed_positions.weight[self._read : self._read + len(tokens[0])]
        hidden = self._decoder.embed_tokens(to_device(np.array(tokens), positions.device)) + positions
        with self._faster_layers:
            for layer in self._decoder.layers:
                hidden = _block(layer, hidden, self._attend_to_text, self._attend_to_audio)
            self._read += len(positions)
            logits = self._head(self._decoder.layer_norm(hidden[:, -1]))
        self._rows = [(*row, *new) for row, new in zip(self._rows, tokens, strict=True)]
        self._queries.update(zip(self._rows, torch.cat(self._step_queries, 1)[:, self._heads], strict=True))
        self._step_queries.clear()
        return logits.float()  # A search compares them, which a CPU does many times slower in bfloat16.

    def keep(self, rows: Sequence[int]) -> None:
        kept = to_device(np.array(rows), self._audio.device)
        self._text = {module: [part[kept] for part in pair] for module, pair in self._text.items()}
        self._audio, self._rows = self._audio.index_select(0, kept), [self._rows[row] for row in rows]

    def token_starts(
        self, clip: int, prompt: list[int], tokens: list[int], seconds: float, window_seconds: float
    ) -> list[float]:
        # Each row is the attention of the position that predicts a token, the end token's included. A search
        # that was stopped has not read its last token, so the position before stands in.
        rows = [(clip, *prompt, *tokens[:count]) for count in range(len(tokens) + 1)]
        queries = torch.stack([self._queries[row if row in self._queries else row[:-1]] for row in rows], 1)
        step = window_seconds / self._clips.shape[1]
        audio = self._clips[clip, : 1 + int(seconds / step)]
        with computing_in("float32", audio.device):
            attention = queries.float() @ self._alignment_keys @ audio.float().T
        return token_starts(attention.cpu().numpy(), seconds, step * len(audio))

    @cached_property
    def _alignment_keys(self) -> Tensor:
        """The alignment heads' key projections [heads, channels, width], with the attention's scale."""
        modules = [layer.encoder_attn for layer in self._decoder.layers]
        keys = torch.cat([_weight(module.k_proj) for module in modules]).unflatten(
            0, (-1, modules[0].head_dim)
        )
        return keys[self._heads].float() * modules[0].scaling

    def _attend_to_text(self, attention: Any, hidden: Tensor) -> Tensor:
        pair = [attention.k_proj(hidden), attention.v_proj(hidden)]
        if self._read:
            pair = [torch.cat(both, 1) for both in zip(self._text[attention], pair, strict=True)]
        self._text[attention] = pair
        return _attend(attention, attention.q_proj(hidden), pair[0], pair[1], causal=not self._read)

    def _attend_to_audio(self, attention: Any, hidden: Tensor) -> Tensor:
        """As `_attend_folded`, for all clips at once: each head of each token is a query of the frames."""
        projected, frames = attention.q_proj(hidden), self._audio[:, None]
        self._step_queries.append(projected[:, -1].unflatten(1, (attention.num_heads, -1)))
        folded = _folded_queries(attention, projected.flatten(0, 1))
        queries = folded.reshape(len(hidden), 1, -1, folded.shape[-1])
        mixed = functional.scaled_dot_product_attention(queries, frames, frames, scale=1.0)
        return _folded_values(attention, mixed.reshape(folded.shape)).view(hidden.shape)


def _block(layer: Any, hidden: Tensor, attend_to_text: Attend, attend_to_audio: Attend) -> Tensor:
    for norm, attention, attend in (
        (layer.self_attn_layer_norm, layer.self_attn, attend_to_text),
        (layer.encoder_attn_layer_norm, layer.encoder_attn, attend_to_audio),
    ):
        mixed = attention.out_proj(attend(attention, norm(hidden)))
        hidden = hidden + functional.dropout(mixed, layer.dropout, layer.training)
    active = layer.activation_fn(layer.fc1(layer.final_layer_norm(hidden)))
    active = functional.dropout(active, layer.activation_dropout, layer.training)
    return hidden + functional.dropout(layer.fc2(active), layer.dropout, layer.training)


def _attend(
    attention: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None = None,
    causal: bool = False,
) -> Tensor:
    """Multi-head attention on tensors of [length, width], or of [clips, length, width]."""
    query, key, value = (
        each.reshape(-1, each.shape[-2], attention.num_heads, attention.head_dim).transpose(1, 2)
        for each in (queries, keys, values)
    )
    rate = attention.dropout if attention.training else 0.0
    mixed = functional.scaled_dot_product_attention(query, key, value, bias, rate, causal)
    return mixed.transpose(1, 2).reshape(queries.shape)


def _attend_folded(
    attention: Any,
    queries: Tensor,
    counts: list[int],
    audio: Sequence[Tensor],
    biases: Sequence[Tensor | None],
) -> Tensor:
    """Attention to the audio, without projecting its 1,500 frames to keys and values.

    For one head, softmax(q (X K')') X V' = (softmax((q K) X') X) V'. A sentence has far fewer tokens than
    the audio has frames, so applying K to the queries and V to the result takes less than half the work.
    """
    folded = _folded_queries(attention, queries)
    mixed = [
        functional.linear(own.flatten(0, 1), frames, bias).softmax(-1) @ frames
        for own, frames, bias in zip(folded.split(counts), audio, biases, strict=True)
    ]
    return _folded_values(attention, torch.cat(mixed).view(folded.shape))


def _folded_queries(attention: Any, queries: Tensor) -> Tensor:
    """q K for each head: from [tokens, width] to [tokens, heads, width]."""
    keys = _weight(attention.k_proj).view(attention.num_heads, attention.head_dim, -1)
    heads = (queries * attention.scaling).view(len(queries), attention.num_heads, -1)
    return torch.einsum("thd,hdw->thw", heads, keys)


def _folded_values(attention: Any, mixed: Tensor) -> Tensor:
    """Each head's V, applied to its mean of the frames: from [tokens, heads, width] to [tokens, width]."""
    values = _weight(attention.v_proj).view(attention.num_heads, attention.head_dim, -1)
    # The weights of a softmax add up to 1, so the bias is added once.
    return torch.einsum("thw,hdw->thd", mixed, values).flatten(1) + attention.v_proj.bias


def _weight(layer: Any) -> Tensor:
    """A linear layer's matrix, with its LoRA adapter if it has one."""
    return layer.weight + layer.get_delta_weight("default") if hasattr(layer, "lora_A") else layer.weight
