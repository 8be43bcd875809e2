"""Cutting a recording at its pauses, into pieces that a model takes whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from fedvox.audio.log_mel import FRAMES_PER_SECOND, HOP
from fedvox.audio.reading import SAMPLE_RATE
from fedvox.audio.voice import decibels, grade_speech

_SILENCE = 3 * FRAMES_PER_SECOND  # A pause of this many frames is left out, but for a margin at each end.
_MARGIN = FRAMES_PER_SECOND
_PAUSE_SHAPE = np.hanning(FRAMES_PER_SECOND * 8 // 10)  # It favours a long pause, and its middle.
_SPEECH_DECIBELS = 40  # In the choice of a pause, a frame of speech counts as this much louder.


class Cutting(NamedTuple):
    """The pieces that suit a model, in seconds."""

    longest: float = 30
    shortest: float = 18  # but for a long silence, the recording's end, or speech without such a pause
    pause: float = 0.7  # Past `shortest`, the first pause that is this long ends a piece. Else the best does.


@dataclass(frozen=True)
class Piece:
    start: float  # in seconds of the recording
    samples: np.ndarray
    grades: np.ndarray  # of speech, for each frame of 10 ms

    @classmethod
    def whole(cls, samples: np.ndarray) -> "Piece":
        return cls(0, samples, grade_speech(samples))

    @property
    def speech(self) -> np.ndarray:
        """For each frame, whether someone speaks."""
        return self.grades > 0

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def part(self, first: int, end: int) -> "Piece":
        """From one of its frames to another."""
        start = self.start + first / FRAMES_PER_SECOND
        return Piece(start, self.samples[first * HOP : end * HOP], self.grades[first:end])

    def best_pause(self, first: int, end: int) -> int:
        """The frame in this range that lies deepest in a pause, or else in the quietest speech."""
        frames = np.pad(self.samples, (0, -len(self.samples) % HOP)).reshape(-1, HOP)
        cost = decibels(frames).clip(-80) + _SPEECH_DECIBELS * self.speech
        cost = scipy.ndimage.convolve1d(cost, _PAUSE_SHAPE, mode="constant", cval=cost.max())
        return first + int(cost[first:end].argmin())


def cut_at_pauses(
    blocks: Iterable[np.ndarray], whole_seconds: float, cutting: Cutting | None = None
) -> Iterator[Piece]:
    """The pieces that hold speech. A recording of at most `whole_seconds` is not cut."""
    cutting = cutting or Cutting()
    most = int(min(cutting.longest, whole_seconds) * SAMPLE_RATE)
    held, start = np.zeros(0, np.float32), 0

    def cut_down_to(limit: int) -> Iterator[Piece]:
        nonlocal held, start
        while len(held) > limit:
            window = Piece(start / SAMPLE_RATE, held[:most], grade_speech(held[:most]))
            piece = window.part(0, _first_cut(window, cutting, len(held) <= most))
            if piece.speech.any():
                yield piece
            held, start = held[len(piece.samples) :], start + len(piece.samples)

    for block in blocks:
        held = np.concatenate([held, block])
        if start or len(held) > whole_seconds * SAMPLE_RATE:
            yield from cut_down_to(most)
    if start:
        yield from cut_down_to(0)
    elif (piece := Piece.whole(held)).speech.any():
        yield piece


def _first_cut(window: Piece, cutting: Cutting, is_last: bool) -> int:
    """The frame at which the window's first piece ends."""
    frames, spoken = len(window.speech), np.flatnonzero(window.speech)
    if not len(spoken):
        return frames if is_last else max(frames - _MARGIN, frames // 2)
    if spoken[0] > _SILENCE:
        return int(spoken[0]) - _MARGIN
    shortest = cutting.shortest * FRAMES_PER_SECOND
    pauses = np.diff(spoken, append=frames)  # after each frame of speech
    usable = (pauses > cutting.pause * FRAMES_PER_SECOND) & (spoken > shortest) & (spoken < spoken[-1])
    if len(ends := np.flatnonzero(usable | (pauses > _SILENCE))):
        return int(spoken[ends[0]] + min(_MARGIN, pauses[ends[0]] // 2))
    return frames if is_last else window.best_pause(frames // 3, frames)
