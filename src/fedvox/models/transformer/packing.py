"""Index tables for a batch whose utterances lie end to end, without padding, in one matrix of frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from fedvox.models.core.cpu_products import common_size
from fedvox.models.core.hardware import to_device
from fedvox.models.core.padding import GPU_GROUP_COST, key_bias, padded_rows, real_frames, similar_lengths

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
    """The utterances of a batch. Each kind of attention has its own tables, which are made on first use."""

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
        self.heads, self.few_shapes = heads, few_shapes
        self.real_rows, self.longest = sum(lengths), max(lengths)
        self._lengths, self._device, self._spare_rows = lengths, device, spare_rows

    @cached_property
    def bounds(self) -> Tensor:
        """The first row of each utterance, and then the end of the last one."""
        return to_device(np.cumsum([0, *self._lengths], dtype=np.int32), self._device)

    @cached_property
    def layout(self) -> "SlotLayout":
        return SlotLayout(self._lengths, self.heads, self._device, self._spare_rows, self.few_shapes)


class SlotLayout:
    """Where each head of each frame goes among attention's slots: [group][utterance, head, frame]."""

    def __init__(
        self, lengths: Sequence[int], heads: int, device: torch.device, spare_rows: int, few_shapes: bool
    ) -> None:
        self.groups: list[Group] = []
        sizes = np.array(lengths)
        starts = sizes.cumsum() - sizes
        head = np.arange(heads)[:, None]
        sources, reals, first = [], [], 0
        for members, frames in _groups(lengths, device, few_shapes):
            rows = padded_rows(sizes[members], starts[members], frames)
            real = real_frames(sizes[members], frames).repeat(heads, axis=0)
            bias = key_bias(real, device)[:, None]
            self.groups.append(Group(slice(first, first + real.size), frames, bias))
            sources.append((rows[:, None] * heads + head).ravel())
            reals.append(real.ravel())
            first += real.size
        source, real = np.concatenate(sources), np.concatenate(reals)
        slot = np.zeros((sum(lengths) + spare_rows) * heads, np.int64)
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
