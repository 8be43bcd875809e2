"""Index tables for a batch whose utterances lie end to end, without padding, in one matrix of frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fedvox.models.core.cpu_products import common_size
from fedvox.models.core.hardware import to_device
from fedvox.models.core.padding import GPU_GROUP_COST, padded_rows, similar_lengths

_CPU_GROUP_COST = 4_000  # padded attention scores that cost a CPU as much as one more group's calls


@dataclass(frozen=True)
class Group:
    """Neighbouring utterances of about one length, whose attention is computed in one call."""

    slots: slice
    frames: int
    bias: Tensor  # [utterances * heads, 1, frames]: 0 for real keys, -inf for padding


@dataclass(frozen=True)
class OneUtterance:
    """Stands in for a Packing where all frames attend to each other. It has no tables to fix the length."""

    heads: int


class Packing:
    """Where each head of each frame goes in attention's layout of slots: [group][utterance, head, frame]."""

    def __init__(
        self,
        lengths: Sequence[int],
        heads: int,
        device: torch.device,
        spare_rows: int = 0,
        few_shapes: bool = False,
    ) -> None:
        """`spare_rows` follow the utterances, and nothing attends to them.

        With `few_shapes` each utterance is a group, which is padded to one of a few lengths.
        """
        self.heads, self.real_rows, self.few_shapes = heads, sum(lengths), few_shapes
        self.groups: list[Group] = []
        sizes = np.array(lengths)
        starts = sizes.cumsum() - sizes
        self.longest, self.bounds = (
            max(lengths),
            to_device(np.append(0, sizes).cumsum(dtype=np.int32), device),
        )
        head = np.arange(heads)[:, None]
        sources, reals, first = [], [], 0
        for members, frames in _groups(lengths, device, few_shapes):
            rows = padded_rows(sizes[members], starts[members], frames)
            real = (np.arange(frames) < sizes[members, None]).repeat(heads, axis=0)
            bias = np.where(real, np.float32(0), np.float32(-np.inf))[:, None]
            self.groups.append(Group(slice(first, first + real.size), frames, to_device(bias, device)))
            sources.append((rows[:, None] * heads + head).ravel())
            reals.append(real.ravel())
            first += real.size
        source, real = np.concatenate(sources), np.concatenate(reals)
        slot = np.zeros((self.real_rows + spare_rows) * heads, np.int64)
        slot[source[real]] = np.flatnonzero(real)
        part = np.arange(3)[:, None]
        # `spread` fills slots from rows of [frame, head] and `collect` undoes it. The `_qkv` pair does the
        # same between rows of [frame, 3, head] and [3, slot].
        self.spread = to_device(source, device)
        self.collect = to_device(slot, device)
        self.spread_qkv = to_device((source + (source // heads * 2 + part) * heads).ravel(), device)
        self.collect_qkv = to_device((slot.reshape(-1, 1, heads) + part * first).ravel(), device)
        self.padding = to_device(np.flatnonzero(~real), device)


packing_of = lru_cache(maxsize=1)(Packing)  # A user with one batch repeats its lengths in every step.


def _groups(lengths: Sequence[int], device: torch.device, few_shapes: bool) -> list[tuple[slice, int]]:
    """The utterances of each group, and the frames that they are padded to."""
    if few_shapes:
        return [(slice(at, at + 1), common_size(length, 16)) for at, length in enumerate(lengths)]
    groups = similar_lengths(lengths, _CPU_GROUP_COST if device.type == "cpu" else GPU_GROUP_COST)
    return [(members, max(lengths[members])) for members in groups]
