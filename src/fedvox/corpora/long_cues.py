"""Cutting a cue that is longer than a model's window, where a pause meets a break in its text.

Nothing listens to the words here: a speaker is taken to say letters at an even pace. --align does listen.
"""

from dataclasses import replace

import numpy as np

from fedvox.audio.log_mel import FRAMES_PER_SECOND
from fedvox.manifest.index import Utterance
from fedvox.manifest.segments import LONGEST_SEGMENT
from fedvox.text import normalise
from fedvox.text.style import PUNCTUATION, SENTENCE_ENDS
from fedvox.text.words import word_spans

LONGEST_CUE = 120  # Seconds. In a longer one the pace drifts by whole sentences.
# What a cut gains, in seconds by which the text and the speech may then be out of step
_AT_SENTENCE_END, _AT_PUNCTUATION, _PER_SECOND_OF_PAUSE = 2.0, 0.7, 1.5


def cut_cue(cue: Utterance, language: str | None) -> list[Utterance]:
    from fedvox.audio.voice import detect_speech

    return _cut(cue, detect_speech(cue.samples()), language)


def _cut(cue: Utterance, speech: np.ndarray, language: str | None) -> list[Utterance]:
    text = cue.written or cue.text
    spans = word_spans(text)
    if cue.duration <= LONGEST_SEGMENT or len(spans) < 2:
        return [cue]
    speech = speech if speech.any() else ~speech
    letters = np.cumsum([sum(map(str.isalnum, text[start:end])) for start, end in spans])
    endings = [text[start:end].rstrip("\"'”»)")[-1:] or " " for start, end in spans[:-1]]
    gains = [
        _AT_SENTENCE_END if mark in SENTENCE_ENDS else _AT_PUNCTUATION * (mark in PUNCTUATION)
        for mark in endings
    ]
    # The middle of each pause between two stretches of speech, and the middle of the speech in case of none
    spoken = np.flatnonzero(speech)
    before = np.append(np.flatnonzero(np.diff(spoken) > 1), max(0, len(spoken) // 2 - 1))
    after = np.minimum(before + 1, len(spoken) - 1)
    frames, pauses = (
        (spoken[before] + spoken[after] + 1) // 2,
        (spoken[after] - spoken[before]) / FRAMES_PER_SECOND,
    )
    out_of_step = np.abs(after[:, None] - len(spoken) * letters[:-1] / letters[-1]) / FRAMES_PER_SECOND
    lopsided = 2 * np.abs(frames / len(speech) - 0.5)
    cost = out_of_step - gains + (lopsided - _PER_SECOND_OF_PAUSE * pauses.clip(max=1))[:, None]
    pause, word = np.unravel_index(cost.argmin(), cost.shape)
    frame = int(frames[pause].clip(1, len(speech) - 1))
    seconds = frame / FRAMES_PER_SECOND

    def part(words: str, start: float, end: float) -> Utterance:
        offset, plain = round((cue.offset or 0) + start, 6), normalise(words, language)
        written = None if words == plain else words
        return replace(cue, text=plain, written=written, offset=offset, duration=round(end - start, 6))

    first, second = (
        part(text[: spans[word][1]], 0, seconds),
        part(text[spans[word + 1][0] :], seconds, cue.duration),
    )
    return _cut(first, speech[:frame], language) + _cut(second, speech[frame:], language)
