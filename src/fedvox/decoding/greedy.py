"""Greedy decoding of a sequence-to-sequence model, which never repeats itself without end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

# A phrase is a loop once it has come this many times in a row, over at least this many tokens.
_LOOP_REPEATS, _LOOP_TOKENS = 4, 24


class Stepping(Protocol):
    """A decoder part-way through the transcripts of some clips."""

    def step(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        """Read each clip's next tokens, and return the logits [clips, vocabulary] of the one after them."""

    def keep(self, rows: Sequence[int]) -> None:
        """Go on with these clips only."""


class Decoding(Stepping, Protocol):
    """An attention decoder, which finds its tokens' times afterwards."""

    def token_starts(
        self, clip: int, prompt: list[int], tokens: list[int], seconds: float, window_seconds: float
    ) -> list[float]:
        """When each token of a clip's transcript starts, and then its end token, in seconds.

        `clip` counts the clips that decoding began with.
        """


@dataclass
class Decoded:
    tokens: list[int] = field(default_factory=list)  # without the prompt and the end
    log_probabilities: list[float] = field(default_factory=list)  # of every choice that was made
    ended: bool = False  # by the end token, and not by a loop or the limit
    repeats: list[int] = field(default_factory=list)  # what followed `tokens` in a loop, and is left out


def greedy_search(
    decoding: Decoding,
    prompt: list[int],
    end: int,
    limits: Sequence[int],
    suppressed: list[int],
    suppressed_first: list[int],
) -> list[Decoded]:
    """Each clip's tokens, up to its end token, its limit or a loop. A loop's phrase is kept once."""
    results = [Decoded() for _ in limits]
    active = list(range(len(limits)))
    logits = decoding.step([prompt] * len(active))
    logits[:, suppressed_first] = -torch.inf
    never = torch.tensor(suppressed, dtype=torch.int64, device=logits.device)
    while True:
        best = logits.index_fill_(1, never, -torch.inf).log_softmax(1).max(1)
        going, scores = [], best.values.tolist()
        for row, (clip, token) in enumerate(zip(active, best.indices.tolist(), strict=True)):
            result = results[clip]
            result.log_probabilities.append(scores[row])
            if token == end:
                result.ended = True
                continue
            result.tokens.append(token)
            if looped := looped_tokens(result.tokens):
                result.tokens, result.repeats = result.tokens[:-looped], result.tokens[-looped:]
            elif len(result.tokens) < limits[clip]:
                going.append(row)
        if not going:
            return results
        if len(going) < len(active):
            decoding.keep(going)
            active = [active[row] for row in going]
        logits = decoding.step([results[clip].tokens[-1:] for clip in active])


def looped_tokens(tokens: list[int]) -> int:
    """If the tokens end in a loop, how many of them repeat its first phrase. Otherwise 0."""
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        repeats = max(_LOOP_REPEATS, -(-_LOOP_TOKENS // period))
        if tokens[-period * repeats :] == tokens[-period:] * repeats:
            return period * (repeats - 1)
    return 0
