"""Training on a short clip without computing every frame of its 30 s of padding.

Whisper attends to the padding, so it cannot be cut off, and windows that are packed with speech teach it
something else than single clips do. But neighbouring frames of padding are much alike. So each run of them is
replaced by its mean, which attention counts as that many frames (as in Bolya et al., arXiv 2210.09461).
"""

import math

import numpy as np
import torch
from torch import Tensor

_MERGED = 12  # frames in one
_MARGIN = 12  # frames after the speech that stay as they are
_LEAST_SAVING = 1 / 3  # of the frames. Attention with weights is slower than plain attention.


def merge_padding(frames: np.ndarray, spoken: int) -> np.ndarray:
    """A window [frames, channels] whose first `spoken` frames are speech, with the rest merged."""
    runs = (len(frames) - spoken - _MARGIN) // _MERGED // 2 * 2  # even, so that there are fewer shapes
    if runs * (_MERGED - 1) < _LEAST_SAVING * len(frames):
        return frames
    kept = len(frames) - runs * _MERGED
    return np.concatenate([frames[:kept], frames[kept:].reshape(runs, _MERGED, -1).mean(1)])


def attention_bias(length: int, window: int, device: torch.device) -> Tensor | None:
    """[length]: what to add to the scores of a window's frames. Its `length` tells how many were merged."""
    if length == window:
        return None
    runs = (window - length) // (_MERGED - 1)
    return (torch.arange(length, device=device) >= length - runs) * math.log(_MERGED)


def padded_bias(lengths: list[int], window: int, device: torch.device) -> Tensor | None:
    """The same for a batch that is padded to its longest window, as [windows, 1, 1, frames]."""
    if min(lengths) == window:
        return None
    biases = torch.zeros(len(lengths), max(lengths), device=device)
    for row, length in zip(biases, lengths, strict=True):
        row[length:] = -torch.inf
        if (bias := attention_bias(length, window, device)) is not None:
            row[:length] = bias
    return biases[:, None, None]
