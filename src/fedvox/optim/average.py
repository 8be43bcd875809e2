"""A moving average of the server's weights. It is computed from released weights, so it costs no privacy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


@torch.no_grad()
def update_average(average: Sequence[Tensor], weights: Sequence[Tensor], decay: float, step: int) -> None:
    """a += max(1 - decay, 1 / (step + 1)) * (w - a): a plain mean at first, and then an exponential one."""
    for mean, layer in zip(average, weights, strict=True):
        mean.lerp_(layer, max(1 - decay, 1 / (step + 1)))


@contextmanager
def swapped(weights: Sequence[Tensor], others: Sequence[Tensor]) -> Iterator[None]:
    """Exchange the values of two lists of tensors for a while."""

    @torch.no_grad()
    def swap() -> None:
        for one, other in zip(weights, others, strict=True):
            held = one.clone()
            one.copy_(other)
            other.copy_(held)

    swap()
    try:
        yield
    finally:
        swap()
