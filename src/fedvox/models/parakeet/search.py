"""Searching a token-and-duration transducer, in PyTorch or in ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Transducer(Protocol):
    """The prediction network and the joint network."""

    blank: int
    durations: Sequence[int]
    tokens_a_frame: int  # After so many at one frame, the search moves on.
    state_shape: tuple[int, int]  # the LSTM's layers and channels

    def step(self, frames: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's logits of tokens and then of durations, and its state once it has read its token.

        A state is [2, layers, rows, channels]: the LSTM's outputs and cells.
        """


class Emission(NamedTuple):
    token: int
    frame: int
    duration: int  # in frames


@dataclass
class Path:
    emissions: list[Emission] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)  # of the tokens
    runaway: bool = False  # whether it had to be moved on from a frame

    @property
    def tokens(self) -> list[int]:
        return [emission.token for emission in self.emissions]


def greedy_paths(transducer: Transducer, clips: Sequence[Tensor]) -> list[Path]:
    """The likeliest token and duration at every step, for each clip's frames."""
    rows, paths = _Rows(transducer, clips), [Path() for _ in clips]
    while going := rows.unfinished():
        scores, durations, state = rows.score(going)
        best = scores.max(1)
        for at, (token, score) in enumerate(zip(best.indices.tolist(), best.values.tolist(), strict=True)):
            row, path = going[at], paths[going[at]]
            if token == transducer.blank:
                rows.frames[row] += max(1, durations[at])
                continue
            path.emissions.append(Emission(token, rows.frames[row], durations[at]))
            path.log_probabilities.append(score)
            path.runaway |= rows.write(row, path.emissions[-1], state[:, :, at])
    return paths


class TokenDecoding:
    """The transducer as a decoder of one token after another, which is what `TermSearch` takes.

    A step follows the greedy search up to its next token. Any other token is scored, against the greedy
    choice, at the frame on that way at which it came closest. The blank stands for the transcript's end.
    """

    def __init__(self, transducer: Transducer, clips: Sequence[Tensor]) -> None:
        self._transducer, self._rows = transducer, _Rows(transducer, clips)
        self._places = torch.zeros(
            len(clips), 0, 2, dtype=torch.int64
        )  # each next token's frame and duration
        self._next_state = self._rows.state.clone()
        self._read: dict[tuple[int, ...], Sequence[Emission]] = {}  # by the clip, and then its tokens

    def step(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        rows, blank = self._rows, self._transducer.blank
        for row, given in enumerate(tokens):
            for token in given:  # There is one, or none at the start.
                emission = Emission(token, *self._places[row, token].tolist())
                rows.write(row, emission, self._next_state[:, :, row])
            self._read[rows.clips[row], *(written.token for written in rows.written[row])] = rows.written[row]
        margins = torch.full((len(tokens), blank + 1), -torch.inf)
        self._places = torch.zeros(*margins.shape, 2, dtype=torch.int64)
        searching = set(range(len(tokens)))
        while going := [row for row in rows.unfinished() if row in searching]:
            scores, durations, state = rows.score(going)
            self._next_state[:, :, going] = state
            for row, here, duration in zip(going, scores.cpu(), durations, strict=True):
                closer = here - here.max() > margins[row]
                margins[row] = (here - here.max()).where(closer, margins[row])
                self._places[row, closer] = torch.tensor([rows.frames[row], duration])
                if here.argmax() == blank:
                    rows.frames[row] += max(1, duration)
                else:
                    searching.remove(row)
        margins[:, blank] = -torch.inf
        margins[sorted(searching), blank] = 0  # These have reached their clip's end.
        return margins

    def keep(self, rows: Sequence[int]) -> None:
        self._rows.keep(rows)
        self._places, self._next_state = self._places[list(rows)], self._next_state[:, :, list(rows)]

    def emissions(self, clip: int, tokens: Sequence[int]) -> list[Emission]:
        """Those of a transcript that the search has read."""
        return list(self._read[clip, *tokens])


class _Rows:
    """Where each hypothesis stands. There is one for each clip at first."""

    def __init__(self, transducer: Transducer, clips: Sequence[Tensor]) -> None:
        self._transducer, self._audio = transducer, torch.cat(list(clips))
        self._starts = [0, *accumulate(map(len, clips))]
        self.clips, self.frames = list(range(len(clips))), [0] * len(clips)
        self.written: list[tuple[Emission, ...]] = [() for _ in clips]
        layers, channels = transducer.state_shape
        self.state = torch.zeros(2, layers, len(clips), channels, device=self._audio.device)

    def unfinished(self) -> list[int]:
        return [row for row, clip in enumerate(self.clips) if self._place(row) < self._starts[clip + 1]]

    def score(self, rows: list[int]) -> tuple[Tensor, list[int], Tensor]:
        """The tokens' log-probabilities, the likeliest duration, and the state to write a token from."""
        transducer, frames = self._transducer, self._audio[[self._place(row) for row in rows]]
        last = [self.written[row][-1].token if self.written[row] else transducer.blank for row in rows]
        tokens = torch.tensor(last, device=frames.device)
        logits, state = transducer.step(frames, tokens, self.state[:, :, rows])
        of_tokens, of_durations = logits.float().split(transducer.blank + 1, 1)
        durations = [transducer.durations[choice] for choice in of_durations.argmax(1).tolist()]
        return of_tokens.log_softmax(1), durations, state

    def write(self, row: int, emission: Emission, state: Tensor) -> bool:
        """Returns whether the row had to be moved on from its frame."""
        self.written[row], self.state[:, :, row] = (*self.written[row], emission), state
        limit = self._transducer.tokens_a_frame
        at_this_frame = sum(earlier.frame == emission.frame for earlier in self.written[row][-limit:])
        forced = not emission.duration and at_this_frame == limit
        self.frames[row] = emission.frame + emission.duration + forced
        return forced

    def keep(self, rows: Sequence[int]) -> None:
        self.clips, self.frames = [self.clips[row] for row in rows], [self.frames[row] for row in rows]
        self.written, self.state = [self.written[row] for row in rows], self.state[:, :, list(rows)]

    def _place(self, row: int) -> int:
        return self._starts[self.clips[row]] + self.frames[row]
