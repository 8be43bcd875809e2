"""Training on a short clip without computing every frame of its 30 s of padding.

Whisper attends to the padding, so it cannot be cut off, and windows that are packed with speech teach it
something else than single clips do. But neighbouring frames of padding are much alike. So each run of them is
replaced by its mean, which attention counts as that many frames (as in Bolya et al., arXiv 2210.09461).
"""

import math

import numpy as np
import torch
from torch import Tensor

from fedvox.models.core.hardware import to_device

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


def padded_bias(lengths: list[int], window: int, device: torch.device) -> Tensor | None:
    """[windows, 1, 1, frames]: what to add to the scores of a batch that is padded to its longest window.

    A window's length tells how many of its frames were merged.
    """
    if min(lengths) == window:
        return None
    sizes, frames = np.array(lengths)[:, None], np.arange(max(lengths))
    merged = frames >= sizes - (window - sizes) // (_MERGED - 1)
    biases = np.where(frames < sizes, merged * math.log(_MERGED), -np.inf).astype(np.float32)
    return to_device(biases[:, None, None], device)
