"""Dropout whose masks cost a CPU nothing to draw."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_OFFSETS = 1 << 18
_pools: dict[tuple[float, torch.dtype], Tensor] = {}


class Dropout:
    """One batch's dropout at one rate.

    Drawing a mask takes PyTorch's CPU generator about as long as the layer's matrix product. On a CPU a
    mask is therefore a window, at a random offset, on one fixed sequence of independent draws. A mask
    depends on `rng` alone: a longer sequence starts with the shorter one.
    """

    def __init__(self, rate: float, rng: np.random.Generator) -> None:
        self.rate = rate
        self._rng = rng

    def mask(self, like: Tensor) -> Tensor:
        """0 for dropped elements and 1 / (1 - rate) for the others. Read-only, and on the CPU."""
        size, pool = like.numel(), _pools.get((self.rate, like.dtype))
        if pool is None or len(pool) < size + _OFFSETS:
            draws = np.random.default_rng(0).random(size * 3 // 2 + _OFFSETS, np.float32)
            pool = torch.from_numpy((draws >= self.rate) / np.float32(1 - self.rate)).to(like.dtype)
            _pools[self.rate, like.dtype] = pool
        offset = int(self._rng.random() * _OFFSETS)
        return pool[offset : offset + size].view(like.shape)

    def in_place(self, values: Tensor) -> Tensor:
        """It may overwrite `values`. A GPU's fused dropout makes a copy, and is the faster one."""
        return values.mul_(self.mask(values)) if self.rate and values.is_cpu else self(values)

    def __call__(self, values: Tensor) -> Tensor:
        if not self.rate:
            return values
        return values * self.mask(values) if values.is_cpu else functional.dropout(values, self.rate)
