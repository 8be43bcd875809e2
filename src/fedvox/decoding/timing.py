"""When each word of a transcript is spoken."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
import scipy

from fedvox.audio.log_mel import FRAMES_PER_SECOND
from fedvox.text.words import written_words

_PAUSE_FRAMES = 30  # No word holds a pause of 0.3 s.
_SMOOTHING_FRAMES = 7


class Span(NamedTuple):
    """A symbol, a token or any longer text, and its times in seconds of the clip."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Word:
    """Times are in seconds of the recording."""

    text: str
    start: float
    end: float
    attached: bool = False  # whether it follows the word before it without a space, as in Chinese


def timed_words(text: str, spans: Sequence[Span], speech: np.ndarray, offset: float) -> list[Word]:
    """The words of a clip that begins at `offset`. `speech` marks the frames that are not pauses.

    The spans need not spell the text exactly. They are matched to it letter by letter.
    """
    places = list(written_words(text))
    letters = [_letters(text[place]) for place in places]
    times = _letter_times("".join(letters), spans)
    words: list[Word] = []
    at, end = 0, 0.0
    for place, own in zip(places, letters, strict=True):
        start = end  # A word of punctuation alone takes no time.
        if own:
            start, end = _without_pauses(times[at, 0], times[at + len(own) - 1, 1], speech)
        at += len(own)
        attached = bool(words) and not text[place.start - 1].isspace()
        words.append(Word(text[place], round(offset + start, 2), round(offset + end, 2), attached))
    return words


def token_starts(attention: np.ndarray, seconds: float, window_seconds: float) -> list[float]:
    """When each token starts, from attention logits [heads, tokens, frames of the window].

    It is the monotonic path through the attention with the highest sum, as in Whisper's own word times.
    """
    step, tokens = window_seconds / attention.shape[2], attention.shape[1]
    frames = min(attention.shape[2], int(seconds / step))
    if frames < tokens:
        return np.linspace(0, seconds, tokens).tolist()
    weights = scipy.special.softmax(attention[:, :, :frames], 2)
    weights = (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-12)
    scores = scipy.ndimage.median_filter(weights, (1, 1, _SMOOTHING_FRAMES)).mean(0).T
    best, entered = np.full(tokens, -np.inf), np.zeros(scores.shape, bool)
    best[0] = 0
    for frame in range(1, frames):
        entered[frame, 1:] = best[:-1] > best[1:]
        best[1:] = np.maximum(best[:-1], best[1:])
        best += scores[frame]
    starts, token = [0.0] * tokens, tokens - 1
    for frame in range(frames - 1, 0, -1):
        if entered[frame, token]:
            starts[token], token = frame * step, token - 1
    return starts


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _letter_times(letters: str, spans: Sequence[Span]) -> np.ndarray:
    """[letters, 2]: starts and ends. A letter that no span spells lies evenly between those that one does."""
    spelt = [_letters(span.text) for span in spans]
    known = [
        (start + (end - start) * at / len(own), start + (end - start) * (at + 1) / len(own))
        for own, (_, start, end) in zip(spelt, spans, strict=True)
        for at in range(len(own))
    ]
    first, last = (spans[0].start, spans[-1].end) if spans else (0, 0)
    edges = {-1: first, 2 * len(letters): last}  # A letter's start is edge 2n, and its end is the next.
    for ours, theirs, size in SequenceMatcher(None, letters, "".join(spelt), False).get_matching_blocks():
        for at in range(size):
            edges[2 * (ours + at)], edges[2 * (ours + at) + 1] = known[theirs + at]
    places, values = zip(*sorted(edges.items()), strict=True)
    return np.interp(np.arange(2 * len(letters)), places, values).reshape(-1, 2)


def _without_pauses(start: float, end: float, speech: np.ndarray) -> tuple[float, float]:
    """Attention gives every frame to some token, so a pause lands in a word. Keep its longest sound."""
    first = round(start * FRAMES_PER_SECOND)
    heard = first + np.flatnonzero(speech[first : round(end * FRAMES_PER_SECOND)])
    if not len(heard) or (end - start) * FRAMES_PER_SECOND - len(heard) < _PAUSE_FRAMES / 2:
        return float(start), float(end)
    longest = max(np.split(heard, 1 + np.flatnonzero(np.diff(heard) > _PAUSE_FRAMES)), key=len)
    return int(longest[0]) / FRAMES_PER_SECOND, int(longest[-1] + 1) / FRAMES_PER_SECOND
