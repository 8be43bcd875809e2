"""The paper's CTC transformer, at any size, on batches without padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedvox.audio.log_mel import BINS, FRAMES_PER_SECOND
from fedvox.models.core.cpu_products import MKL_IS_SLOW, NARROWEST, common_size
from fedvox.models.core.hardware import computing_in, written_out
from fedvox.models.core.model import SpeechModel
from fedvox.models.transformer.dropout import Dropout
from fedvox.models.transformer.front import (
    KERNEL,
    STRIDE,
    convolve,
    positions,
    traceable_positions,
    windows_of,
)
from fedvox.models.transformer.packing import OneUtterance, Packing, packing_of
from fedvox.models.transformer.written_attention import written_attention
from fedvox.models.transformer.written_block import WrittenBlock
from fedvox.speech.settings import ModelSettings

_SHORT_FRAMES = 64  # Attention within so few is as fast in float32, where its shapes need not be few.


class Transformer(SpeechModel):
    frames_per_second = FRAMES_PER_SECOND / STRIDE

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.convolution = nn.Linear(KERNEL * BINS, 2 * settings.width)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.blocks))
        self.norm = nn.LayerNorm(settings.width)
        self.output = nn.Linear(settings.width, self.outputs)
        # Last, so that the matrices before them stay aligned when all weights share one buffer.
        self.input = nn.ParameterDict({"gain": torch.ones(1), "bias": torch.zeros(1)})

    def forward(
        self, features: Tensor, lengths: Sequence[int], rng: np.random.Generator
    ) -> tuple[Tensor, list[int]]:
        settings = self.settings
        dropout = Dropout(settings.dropout if self.training else 0, rng)
        frames = [-(-length // STRIDE) for length in lengths]
        shifts = rng.uniform(-1, 1, len(frames)) * (settings.position_shift if self.training else 0)
        weights = self.input["gain"], self.input["bias"], self.convolution.weight, self.convolution.bias
        spare_rows, few_shapes = self._padding(frames, features.device)
        hidden = dropout(functional.glu(convolve(features, tuple(lengths), spare_rows, *weights)))
        hidden = hidden + positions(frames, spare_rows, shifts, settings.width, features.device)
        packing = packing_of(tuple(frames), settings.heads, features.device, spare_rows, few_shapes)
        for block in self.blocks:
            if not self.training or rng.random() >= settings.layer_drop:
                hidden = block(hidden, packing, dropout)
        with computing_in("float32", torch.device("cpu")):  # The last product is too small for oneDNN.
            return self.output(self.norm(hidden[: packing.real_rows])), frames

    def _padding(self, frames: list[int], device: torch.device) -> tuple[int, bool]:
        """What keeps the shapes few for oneDNN, as `Packing` takes it. Other libraries need none."""
        half = torch.is_autocast_enabled("cpu")
        in_float32 = MKL_IS_SLOW and torch.is_grad_enabled() and self.settings.width >= NARROWEST
        if device.type != "cpu" or not (half or in_float32):
            return 0, False
        return common_size(sum(frames)) - sum(frames), half and max(frames) > _SHORT_FRAMES

    def traceable_logits(self, features: Tensor) -> Tensor:
        windows = windows_of(features * self.input["gain"] + self.input["bias"])
        hidden = functional.glu(self.convolution(windows))
        hidden = hidden + traceable_positions(hidden.shape[0], self.settings.width)
        for block in self.blocks:
            hidden = block(hidden, OneUtterance(self.settings.heads), Dropout(0, np.random.default_rng(0)))
        return self.output(self.norm(hidden))


class Block(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.post_norm = settings.norm == "post"
        self.attention_norm = nn.LayerNorm(settings.width)
        self.attention_qkv = nn.Linear(settings.width, 3 * settings.width, bias=False)
        self.attention_out = nn.Linear(settings.width, settings.width, bias=False)
        self.mlp_norm = nn.LayerNorm(settings.width)
        self.mlp_in = nn.Linear(settings.width, settings.mlp, bias=False)
        self.mlp_out = nn.Linear(settings.mlp, settings.width, bias=False)

    def forward(self, hidden: Tensor, packing: Packing | OneUtterance, dropout: Dropout) -> Tensor:
        if self.post_norm:
            hidden = self.attention_norm(hidden + self._attention(hidden, packing, dropout))
            return self.mlp_norm(hidden + self._mlp(hidden, dropout))
        plain = type(self.mlp_in) is nn.Linear  # WrittenBlock reads the weights, and would miss LoRA.
        attention = written_attention(packing, hidden) if isinstance(packing, Packing) else None
        if plain and attention and torch.is_grad_enabled():
            return written_out(WrittenBlock, hidden, attention, dropout, *self._weights())
        hidden = hidden + self._attention(self.attention_norm(hidden), packing, dropout)
        return hidden + self._mlp(self.mlp_norm(hidden), dropout)

    def _weights(self) -> tuple[Tensor, ...]:
        first, second = self.attention_norm, self.mlp_norm
        attention = first.weight, first.bias, self.attention_qkv.weight, self.attention_out.weight
        return *attention, second.weight, second.bias, self.mlp_in.weight, self.mlp_out.weight

    def _attention(self, hidden: Tensor, packing: Packing | OneUtterance, dropout: Dropout) -> Tensor:
        return self.attention_out(attend(self.attention_qkv(hidden), packing, dropout))

    def _mlp(self, hidden: Tensor, dropout: Dropout) -> Tensor:
        return self.mlp_out(dropout(self.mlp_in(hidden).relu_()))


def attend(qkv: Tensor, packing: Packing | OneUtterance, dropout: Dropout) -> Tensor:
    """[frames, width] from the fused projections [frames, 3 * width]."""
    if isinstance(packing, OneUtterance):
        query, key, value = qkv.view(qkv.shape[0], 3, packing.heads, -1).permute(1, 2, 0, 3).unbind()
        heads = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout.rate)
        return heads.transpose(0, 1).flatten(1)
    size = qkv.shape[1] // (3 * packing.heads)
    slots = qkv.view(-1, size).index_select(0, packing.layout.spread_qkv).view(3, -1, size)
    mixed = []
    for group in packing.layout.groups:
        query, key, value = slots[:, group.slots].view(3, -1, packing.heads, group.frames, size)
        bias = group.bias.view(-1, packing.heads, 1, group.frames).to(qkv.dtype)
        heads = functional.scaled_dot_product_attention(query, key, value, bias, dropout.rate)
        mixed.append(heads.reshape(-1, size))
    return torch.cat(mixed).index_select(0, packing.layout.collect).view(len(qkv), -1)
