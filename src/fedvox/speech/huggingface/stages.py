"""A Hugging Face model as a chain of stages, so that it can be cut wherever training begins."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Stage:
    """From [clips, frames, channels] to the same, for clips of one length."""

    run: Callable[[Tensor], Tensor]
    modules: Sequence[nn.Module]
    droppable: bool = False


def run_stages(stages: Sequence[Stage], clips: Sequence[Tensor]) -> list[Tensor]:
    """Each clip's output. Only clips of one length share a batch, so nothing is ever padded.

    Group-norm models take no attention mask, and padding would change what they write.
    """
    if not stages:
        return list(clips)
    by_length = defaultdict(list)
    for number, clip in enumerate(clips):
        by_length[len(clip)].append(number)
    outputs = list(clips)
    for numbers in by_length.values():
        hidden = torch.stack([clips[number] for number in numbers])
        for stage in stages:
            hidden = stage.run(hidden)
        for number, output in zip(numbers, hidden, strict=True):
            outputs[number] = output
    return outputs
