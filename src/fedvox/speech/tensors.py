"""Moving arrays to a device, and indexing utterances that lie end to end in one matrix."""

import numpy as np
import torch
from torch import Tensor, nn


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy through pinned memory, so that the host does not wait for a GPU."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def padded_rows(lengths: np.ndarray, starts: np.ndarray, frames: int) -> np.ndarray:
    """[utterances, frames] row numbers. Padding repeats an utterance's own last row."""
    return starts[:, None] + np.minimum(np.arange(frames), lengths[:, None] - 1)
