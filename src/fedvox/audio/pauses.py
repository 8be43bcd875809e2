"""Finding the pauses in a recording, and cutting it there into pieces that a model takes whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fedvox.audio.log_mel import FRAMES_PER_SECOND, HOP, log_mel
from fedvox.audio.reading import SAMPLE_RATE

_PIECE_SECONDS = 30
_BANDS = 10
_STEADY_FRAMES = 9  # A click is shorter than half of these, and a syllable is longer.
_ABOVE_FLOOR = 0.9  # in nats of amplitude: 7.8 dB, which the chance peaks of steady noise do not reach
_LOUD = 0.05  # Root mean square, -26 dB of full scale. Steady noise this loud may be hiding speech.
_SILENCE = 3 * FRAMES_PER_SECOND  # A pause of this many frames is left out, but for a margin at each end.
_MARGIN = FRAMES_PER_SECOND
_PAUSE_SHAPE = np.hanning(FRAMES_PER_SECOND * 8 // 10)  # It favours a long pause, and its middle.


@dataclass(frozen=True)
class Piece:
    start: float  # in seconds of the recording
    samples: np.ndarray

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


def cut_at_pauses(blocks: Iterable[np.ndarray], whole_seconds: float) -> Iterator[Piece]:
    """The pieces that hold sound. A recording of at most `whole_seconds` is not cut."""
    most = int(min(_PIECE_SECONDS, whole_seconds) * SAMPLE_RATE)
    held, start = np.zeros(0, np.float32), 0

    def cut_down_to(limit: int) -> Iterator[Piece]:
        nonlocal held, start
        while len(held) > limit:
            cut, has_sound = _next_cut(held[:most], len(held) <= most)
            if has_sound:
                yield Piece(start / SAMPLE_RATE, held[:cut])
            held, start = held[cut:], start + cut

    for block in blocks:
        held = np.concatenate([held, block])
        if start or len(held) > whole_seconds * SAMPLE_RATE:
            yield from cut_down_to(most)
    if start:
        yield from cut_down_to(0)
    elif sounding(held).any():
        yield Piece(0, held)


def sounding(samples: np.ndarray) -> np.ndarray:
    """For each frame of 10 ms, whether some band stands out from the clip's own noise floor.

    It is relative, so speech is found however quietly it was recorded, and hum and hiss are not.
    """
    return _sounding(samples, log_mel(samples))


def varying_seconds(samples: np.ndarray) -> float:
    """The time in which the clip is `sounding`. Steady noise never counts here, however loud it is."""
    return int(_above_floor(log_mel(samples))[0].sum()) / FRAMES_PER_SECOND


def _sounding(samples: np.ndarray, features: np.ndarray) -> np.ndarray:
    found, live = _above_floor(features)
    return live if live.any() and not found.any() and samples.var() / live.mean() > _LOUD**2 else found


def _above_floor(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the frames that stand out, and of those that are not digital silence."""
    bands = features.reshape(len(features), _BANDS, -1).mean(2)
    # Digital silence, as from a muted microphone, is no measure of the noise beside it.
    live = ndimage.minimum_filter1d(bands.any(1), _STEADY_FRAMES)
    if not live.any() or len(live) < _STEADY_FRAMES / 2:
        return np.zeros_like(live), np.zeros_like(live)
    bands = ndimage.median_filter(bands, (_STEADY_FRAMES, 1))
    return (bands - np.percentile(bands[live], 10, axis=0) > _ABOVE_FLOOR).any(1), live


def _next_cut(window: np.ndarray, is_last: bool) -> tuple[int, bool]:
    """Where the window's first piece ends, in samples, and whether it holds any sound."""
    features = log_mel(window)
    frames = len(features)
    heard = np.flatnonzero(_sounding(window, features))
    if not len(heard):
        return len(window) if is_last else max(frames - _MARGIN, frames // 2) * HOP, False
    if heard[0] > _SILENCE:
        return int(heard[0] - _MARGIN) * HOP, False
    if len(silences := np.flatnonzero(np.diff(heard, append=frames) > _SILENCE)):
        return int(heard[silences[0]] + _MARGIN) * HOP, True
    if is_last:
        return len(window), True
    loudness = ndimage.convolve1d(features.sum(1), _PAUSE_SHAPE, mode="constant", cval=features.sum(1).max())
    return (frames // 3 + int(loudness[frames // 3 :].argmin())) * HOP, True
