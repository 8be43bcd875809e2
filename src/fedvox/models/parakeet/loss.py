"""The TDT loss and its gradient, by the forward-backward algorithm (Xu et al., arXiv 2304.06795)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.models.parakeet.lattice import BLANK, DURATIONS, TOKEN


def tdt_loss(arcs: Tensor, durations: Sequence[int]) -> Tensor:
    """-log P(transcript), summed over the paths through one clip's `lattice_arcs`.

    A blank moves on by at least one frame, and a path ends with a blank that lands on the clip's end. A clip
    that has no such path counts as 0.
    """
    return _PathSum.apply(arcs, np.array(durations))


class _PathSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, arcs: Tensor, durations: np.ndarray) -> Tensor:
        with np.errstate(invalid="ignore"):  # Arcs that are not finite give a loss that is not.
            total, uses = _forward_backward(arcs.cpu().double().numpy(), durations)
        ctx.save_for_backward(torch.from_numpy(uses).to(arcs))
        return arcs.new_tensor(-total)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return -gradients[0] * ctx.saved_tensors[0], None


def _forward_backward(arcs: np.ndarray, durations: np.ndarray) -> tuple[float, np.ndarray]:
    """The log of the sum over paths, and its gradient: the probability that a path uses each arc."""
    frames, columns, _ = arcs.shape
    landings = np.arange(frames)[:, None] + durations
    # [frames, durations, columns]: the log-probability of a symbol together with its duration.
    moves = arcs[:, :, DURATIONS].transpose(0, 2, 1)
    blanks = moves + arcs[:, None, :, BLANK]
    blanks[:, durations == 0] = -np.inf
    tokens = (moves + arcs[:, None, :, TOKEN])[:, :, :-1]
    tokens[landings >= frames] = -np.inf
    # Tokens of no duration chain along a frame. Less their running sum, that recurrence is a running sum too.
    chains = np.pad(tokens[:, durations == 0].sum(1).cumsum(1), ((0, 0), (1, 0))) if 0 in durations else None

    # alpha is the log-probability of reaching a cell, and beta that of going on from it to the end.
    alpha, beta = np.full((2, frames + durations.max() + 1, columns), -np.inf)
    alpha[0, 0] = beta[frames, -1] = 0
    for frame in range(frames):
        if chains is not None:
            alpha[frame] = chains[frame] + np.logaddexp.accumulate(alpha[frame] - chains[frame])
        here = alpha[frame].copy()
        arriving = np.logaddexp(alpha[landings[frame]], here + blanks[frame])
        arriving[:, 1:] = np.logaddexp(arriving[:, 1:], here[:-1] + tokens[frame])
        alpha[landings[frame]], alpha[frame] = arriving, here
    for frame in reversed(range(frames)):
        ahead = beta[landings[frame]]
        leaving = ahead + blanks[frame]
        leaving[:, :-1] = np.logaddexp(leaving[:, :-1], ahead[:, 1:] + tokens[frame])
        beta[frame] = np.logaddexp.reduce(leaving)
        if chains is not None:
            beta[frame] = np.logaddexp.accumulate((beta[frame] + chains[frame])[::-1])[::-1] - chains[frame]

    total, uses = beta[0, 0], np.zeros_like(arcs)
    if total == -np.inf:
        return 0.0, uses
    reached, ahead = alpha[:frames, None] - total, beta[landings]
    by_duration = np.exp(reached + blanks + ahead)
    of_tokens = np.exp(reached[:, :, :-1] + tokens + ahead[:, :, 1:])
    uses[:, :, BLANK], uses[:, :-1, TOKEN] = by_duration.sum(1), of_tokens.sum(1)
    by_duration[:, :, :-1] += of_tokens
    uses[:, :, DURATIONS] = by_duration.transpose(0, 2, 1)
    return total, uses
