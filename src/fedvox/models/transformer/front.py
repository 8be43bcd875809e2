"""The transformer's input: a strided convolution of gain * features + bias, and positions."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedvox.audio.log_mel import BINS
from fedvox.models.core.cpu_products import product
from fedvox.models.core.hardware import to_device, written_out

KERNEL = 7
STRIDE = 3
FRAME_SECONDS = 0.03


def convolve(features: Tensor, lengths: tuple[int, ...], spare_rows: int, *weights: Tensor) -> Tensor:
    """[output frames + spare rows, channels], with zeros beyond each utterance's ends.

    The weights are the gain, the shift, a matrix of [channels, 7 * 80] and its bias.
    """
    rows, inside = _taps(lengths, spare_rows, features.device)
    windows = features.index_select(0, rows).view(-1, KERNEL, BINS).mul_(inside)
    if windows.is_cpu and torch.is_grad_enabled():
        return written_out(_CpuConvolution, windows, inside, *weights)
    gain, shift, weight, bias = weights
    return functional.linear((windows * gain + inside * shift).flatten(1), weight, bias)


def windows_of(features: Tensor) -> Tensor:
    """[output frames, 7 * 80]: the convolution's input for one utterance, in a way that can be traced."""
    rows = torch.arange(0, features.shape[0], STRIDE)[:, None] + torch.arange(KERNEL)
    return functional.pad(features, (0, 0, KERNEL // 2, KERNEL // 2))[rows].flatten(1)


class _CpuConvolution(torch.autograd.Function):
    """Applies gain and shift after the product. Their gradients then need none for the windows."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, *inputs: Tensor) -> Tensor:
        windows, inside, gain, shift, weight, bias = inputs
        of_windows = product(windows.flatten(1).to(dtype), weight.to(dtype).T).to(windows.dtype)
        by_tap = weight.view(-1, BINS).mv(weight.new_ones(BINS)).view(-1, KERNEL)
        of_inside = inside.flatten(1).mm(by_tap.T)
        ctx.save_for_backward(windows, inside, gain, shift, of_windows, of_inside)
        ctx.dtype = dtype
        return torch.addcmul(bias, of_windows, gain).addcmul_(of_inside, shift)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        windows, inside, gain, shift, *products = ctx.saved_tensors
        (d_result,) = gradients
        d_gain, d_shift = (d_result.flatten().dot(each.flatten()).view(1) for each in products)
        d_weight = None
        if ctx.needs_input_grad[5]:
            scaled = torch.addcmul(inside * shift, windows, gain).flatten(1)
            d_weight = product(d_result.to(ctx.dtype).T, scaled.to(ctx.dtype))
        return None, None, None, d_gain, d_shift, d_weight, d_result.sum(0)


@lru_cache(maxsize=1)  # A user with one batch repeats its lengths in every step.
def _taps(lengths: tuple[int, ...], spare_rows: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The row under each tap of each window, and [windows, 7, 1]: 1 where that lies in the utterance."""
    rows, inside, first = [], [], 0
    for length in lengths:
        wanted = np.arange(0, length, STRIDE)[:, None] + np.arange(-(KERNEL // 2), KERNEL // 2 + 1)
        found = np.minimum(np.maximum(wanted, 0), length - 1)
        rows.append(found + first)
        inside.append(found == wanted)
        first += length
    rows.append(np.zeros((spare_rows, KERNEL), np.int64))
    inside.append(np.zeros((spare_rows, KERNEL), bool))
    weights = np.concatenate(inside, dtype=np.float32)[..., None]
    return to_device(np.concatenate(rows).ravel(), device), to_device(weights, device)


def positions(
    frames: list[int], spare_rows: int, shifts: np.ndarray, width: int, device: torch.device
) -> Tensor:
    """CAPE (Likhomanenko et al., arXiv 2106.03143): sinusoids of seconds from the utterance's middle."""
    counts = np.array(frames)
    middles = counts.cumsum() - (counts + 1) / 2
    seconds = np.arange(counts.sum()) * FRAME_SECONDS + (shifts - middles * FRAME_SECONDS).repeat(counts)
    seconds = np.concatenate([seconds, np.zeros(spare_rows)], dtype=np.float32)
    rates, phases = _waves(width, device)
    return torch.addcmul(phases, to_device(seconds[:, None], device), rates).sin_()


def traceable_positions(frames: int, width: int) -> Tensor:
    """The `positions` of one utterance, without a shift."""
    seconds = (torch.arange(frames) - (frames - 1) / 2) * FRAME_SECONDS
    rates, phases = _waves(width, torch.device("cpu"))
    return torch.sin(phases + seconds[:, None] * rates)


@cache
def _waves(width: int, device: torch.device) -> Tensor:
    """Each channel's rate and phase: the odd ones are cosines."""
    channels = np.arange(width)
    waves = [30 * 10000 ** (-(channels // 2 * 2) / width), channels % 2 * np.pi / 2]
    return to_device(np.array(waves, np.float32), device)
