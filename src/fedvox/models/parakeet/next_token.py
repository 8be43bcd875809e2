"""A transducer's distribution of the next token, given the audio and the tokens so far, at whichever frame.

This is what an attention decoder gives directly. It has one position for each token whatever the weights are,
and it does not count doubt about when a token is spoken, so `server.lr: auto` can measure a change by it.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fedvox.models.parakeet.lattice import BLANK, DURATIONS, TOKEN, Joint

_FRAMES_A_TOKEN = 8  # The whole vocabulary is scored only at the frames at which a token is likeliest.


def next_token_log_probabilities(joint: Joint, frames: Tensor, predictions: Tensor, arcs: Tensor) -> Tensor:
    """[tokens + 1, vocabulary] of one clip. The blank stands for the end of the transcript."""
    visits = _visits(arcs.double(), torch.tensor(joint.durations, device=arcs.device)).float()
    writing = visits[:, :-1] * -arcs[:, :, BLANK].T.expm1()
    likeliest = writing.topk(min(_FRAMES_A_TOKEN, len(frames))).indices
    with torch.autocast(arcs.device.type, enabled=False):
        hidden = joint.activation(frames.float()[likeliest] + predictions.float()[:, None])
        logits = functional.linear(hidden, joint.weight, joint.bias)[:, :, : -len(joint.durations)]
        mixed = (visits.gather(1, likeliest)[:, None] @ logits.softmax(2))[:, 0]
    mixed = mixed.select_scatter(visits[:, -1], 1, joint.blank).clamp(min=1e-30)
    return (mixed / mixed.sum(1, keepdim=True)).log()


def _visits(arcs: Tensor, durations: Tensor) -> Tensor:
    """[tokens + 1, frames + 1]: the chance of passing each frame, and the end, after so many tokens."""
    frames = len(arcs)
    starts = torch.arange(frames, device=arcs.device)[:, None]
    # As in the search, a blank moves on by at least a frame, and any jump past the end reaches the end.
    after_blank = (starts + durations.clamp(min=1)).clamp(max=frames)
    after_token = (starts + durations).clamp(max=frames).flatten()
    arrivals, visits = functional.pad(arcs.new_ones(1), (0, frames)), []
    for column in arcs.unbind(1):
        blanks, tokens = ((column[:, symbol, None] + column[:, DURATIONS]).exp() for symbol in (BLANK, TOKEN))
        # visits = arrivals + visits @ jumps, where a jump is a blank from one frame to a later one.
        jumps = arcs.new_zeros(frames + 1, frames + 1).scatter_add(1, after_blank, -blanks)
        solved = torch.linalg.solve_triangular(
            jumps, arrivals[None], upper=True, left=False, unitriangular=True
        )
        visits.append(solved[0])
        arrivals = torch.zeros_like(arrivals).index_add(0, after_token, (solved.T[:-1] * tokens).flatten())
        arrivals = (arrivals + 1e-100) / (arrivals + 1e-100).sum()
    return torch.stack(visits)
