"""Padding clips to one length, so that a GPU computes them in one call. It is not worth it on a CPU."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedvox.models.core.hardware import to_device

GPU_GROUP_COST = 2_000_000  # padded attention scores that cost a GPU as much as one more group's calls


def gains_from_padding(device: torch.device) -> bool:
    """A GPU spends its time on starting operations, and a CPU on their arithmetic."""
    return device.type != "cpu"


def similar_lengths(lengths: Sequence[int], group_cost: int) -> list[slice]:
    """Cut the batch wherever padding would waste more than a new group costs. Sorted batches do best."""
    groups, first, longest, needed = [], 0, 0, 0
    for number, length in enumerate(lengths):
        longest, needed = max(longest, length), needed + length**2
        if (number - first + 1) * longest**2 - needed > group_cost:
            groups.append(slice(first, number))
            first, longest, needed = number, length, length**2
    return [*groups, slice(first, len(lengths))]


def padded_rows(lengths: np.ndarray, starts: np.ndarray, frames: int) -> np.ndarray:
    """[utterances, frames] row numbers. Padding repeats an utterance's own last row."""
    return starts[:, None] + np.minimum(np.arange(frames), lengths[:, None] - 1)


def real_frames(lengths: np.ndarray, frames: int) -> np.ndarray:
    """[utterances, frames]: false for padding."""
    return np.arange(frames) < lengths[:, None]


def key_bias(real: np.ndarray, device: torch.device) -> Tensor:
    """What to add to attention's scores, so that only real frames have weight."""
    return to_device(np.where(real, np.float32(0), np.float32(-np.inf)), device)


class Padding:
    """Moves the rows of clips that lie end to end into [clips, longest], and back."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self._sizes, self._device = np.array(lengths), device
        self._real = real_frames(self._sizes, max(lengths))
        self._is_needed = not self._real.all()

    def pad(self, rows: Tensor) -> Tensor:
        rows = rows.index_select(0, self._sources) if self._is_needed else rows
        return rows.unflatten(0, self._real.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return rows.index_select(0, self._places) if self._is_needed else rows

    def masked(self, scores: Tensor) -> Tensor:
        """Attention scores [clips, heads, queries, longest] that give the padding no weight."""
        return scores + self._bias if self._is_needed else scores

    @cached_property
    def _sources(self) -> Tensor:
        starts = self._sizes.cumsum() - self._sizes
        return to_device(padded_rows(self._sizes, starts, self._real.shape[1]).ravel(), self._device)

    @cached_property
    def _places(self) -> Tensor:
        return to_device(np.flatnonzero(self._real), self._device)

    @cached_property
    def _bias(self) -> Tensor:
        return key_bias(self._real, self._device)[:, None, None]
