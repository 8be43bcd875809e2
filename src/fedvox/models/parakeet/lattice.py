"""A transducer's lattice, whose cell (t, u) stands for being at frame t with u tokens written.

From a cell, the joint network writes the next token or a blank, and separately chooses how many frames to
move on (Xu et al., arXiv 2304.06795). Its output is frames x tokens x vocabulary, 1.5 GB for 30 s, so it is
computed a few cells at a time and only each cell's arcs are kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedvox.models.core.hardware import as_computed, to_device

BLANK, TOKEN, DURATIONS = 0, 1, slice(2, None)  # among the log-probabilities of a cell's arcs
_CELLS_AT_ONCE = {"cpu": 256, "cuda": 8192}
# Of the largest gradient of any cell. Most cells lie off every likely path, and the backward pass skips them.
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True)
class Joint:
    """The joint network. Its outputs are the tokens, of which one is the blank, and then the durations."""

    activation: Callable[[Tensor], Tensor]
    weight: Tensor
    bias: Tensor
    blank: int
    durations: Sequence[int]


def lattice_arcs(
    joint: Joint, frames: Sequence[Tensor], predictions: Sequence[Tensor], targets: Sequence[Sequence[int]]
) -> list[Tensor]:
    """[frames, tokens + 1, 2 + durations] for each clip: the log-probabilities of the arcs from each cell.

    A clip has the encoder's `frames`, and a row of `predictions` before each target token and after the last.
    """
    shapes = [(len(clip), len(target) + 1) for clip, target in zip(frames, targets, strict=True)]
    firsts = np.cumsum([(0, 0), *shapes[:-1]], axis=0)
    cells = np.hstack(
        [
            np.indices(shape).reshape(2, -1) + first[:, None]
            for shape, first in zip(shapes, firsts, strict=True)
        ]
    )
    following = np.concatenate([[*target, joint.blank] for target in targets]).astype(np.int64)
    indices = to_device(np.vstack([cells, following[cells[1]]]), joint.weight.device)
    inputs = [torch.cat(list(rows)).float() for rows in (frames, predictions)]
    arcs = _Arcs.apply(joint, indices, *inputs, as_computed(joint.weight), joint.bias)
    parts = arcs.split([rows * columns for rows, columns in shapes])
    return [part.view(*shape, -1) for part, shape in zip(parts, shapes, strict=True)]


class _Arcs(torch.autograd.Function):
    """`cells` is [3, cells]: the row of the frames, the row of the predictions, and the token that is due."""

    @staticmethod
    def forward(ctx: Any, joint: Joint, cells: Tensor, *inputs: Tensor) -> Tensor:
        ctx.joint = joint
        ctx.save_for_backward(cells, *inputs)
        parts = cells.split(_CELLS_AT_ONCE[cells.device.type], 1)
        return torch.cat([_arcs_of_cells(joint, part, *inputs) for part in parts])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (cells, *saved), (gradient,), needed = ctx.saved_tensors, gradients, ctx.needs_input_grad[2:]
        inputs = [tensor.detach().requires_grad_(needs) for tensor, needs in zip(saved, needed, strict=True)]
        wanted = [tensor for tensor in inputs if tensor.requires_grad]
        totals = {tensor: torch.zeros_like(tensor, dtype=torch.float32) for tensor in wanted}
        sizes = gradient.abs().amax(1)
        # Negated, so that a gradient that is not a number is passed on.
        kept = (~(sizes < _NEGLIGIBLE * sizes.max())).nonzero()[:, 0]
        for part in kept.split(_CELLS_AT_ONCE[cells.device.type]):
            with torch.enable_grad():
                arcs = _arcs_of_cells(ctx.joint, cells[:, part], *inputs)
            for tensor, share in zip(wanted, torch.autograd.grad(arcs, wanted, gradient[part]), strict=True):
                totals[tensor] += share
        return None, None, *map(totals.get, inputs)


def _arcs_of_cells(
    joint: Joint, cells: Tensor, frames: Tensor, predictions: Tensor, weight: Tensor, bias: Tensor
) -> Tensor:
    hidden = joint.activation(frames.index_select(0, cells[0]) + predictions.index_select(0, cells[1]))
    logits = functional.linear(hidden.to(weight.dtype), weight, bias.to(weight.dtype))
    tokens, durations = logits.split(logits.shape[1] - len(joint.durations), 1)
    choices = torch.stack([torch.full_like(cells[2], joint.blank), cells[2]], 1)
    chosen = tokens.log_softmax(1, torch.float32).gather(1, choices)
    return torch.cat([chosen, durations.log_softmax(1, torch.float32)], 1)
