"""The parts of wav2vec 2.0 that mix frames, for a padded batch whose padding must change nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.models.core.hardware import to_device


def convolved(extractor: Any, samples: Tensor, lengths: list[int]) -> tuple[Tensor, list[int]]:
    """The feature extractor's output. Its convolutions add no zeros, so only a group norm sees padding."""
    hidden = samples.mT
    for layer in extractor.conv_layers:
        (kernel,), (stride,) = layer.conv.kernel_size, layer.conv.stride
        lengths = [(length - kernel) // stride + 1 for length in lengths]
        if isinstance(norm := getattr(layer, "layer_norm", None), nn.GroupNorm):
            hidden = layer.activation(_group_norm(norm, layer.conv(hidden), lengths))
        else:
            hidden = layer(hidden)
    return hidden.mT, lengths


@contextmanager
def zeroed_before_convolutions(module: nn.Module, lengths: list[int], hidden: Tensor) -> Iterator[None]:
    """Each convolution then finds the zeros after a clip that it would have added itself."""
    spoken = _spoken(lengths, hidden.shape[1], hidden.device)[:, None]
    with ExitStack() as hooks:
        for part in module.modules():
            if isinstance(part, nn.Conv1d):
                hooks.enter_context(part.register_forward_pre_hook(lambda _, inputs: inputs[0] * spoken))
        yield


def attention_mask(lengths: list[int], hidden: Tensor) -> Tensor:
    """[clips, 1, 1, frames], to add to attention's logits."""
    return _spoken(lengths, hidden.shape[1], hidden.device).to(hidden.dtype).log()[:, None, None]


def _group_norm(norm: nn.GroupNorm, hidden: Tensor, lengths: list[int]) -> Tensor:
    """Of [clips, channels, frames]. These models have a group for each channel."""
    spoken = _spoken(lengths, hidden.shape[2], hidden.device)[:, None]
    weights = spoken / spoken.sum(2, keepdim=True)
    centred = hidden.float() - (hidden * weights).sum(2, keepdim=True)
    scale = torch.rsqrt((centred.square() * weights).sum(2, keepdim=True) + norm.eps)
    return torch.addcmul(norm.bias[:, None], centred, scale * norm.weight[:, None])


def _spoken(lengths: list[int], frames: int, device: torch.device) -> Tensor:
    """[clips, frames]: whether a frame is its clip's own, and not padding."""
    return torch.arange(frames, device=device) < to_device(np.array(lengths), device)[:, None]
