"""A model's labels for clips that nobody has transcribed, and the rules that drop the bad ones.

Each rule looks at one clip and at constants. A threshold fitted to all clips would let one user change which
labels the others train on, and clipping that user's delta would no longer bound their influence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvox.allocator import return_freed_memory
from fedvox.audio.pauses import Piece
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.transcriber import Hypothesis
from fedvox.models.recognition import clip_of, decode_clips
from fedvox.text import normalise, without_tags
from fedvox.text.words import as_words

SILENCE, REPETITIVE, UNSURE = "silence", "repetitive", "unsure"
# Fast speech has 25 characters a second. A label with more than these was made up for a cough or a click.
_CHARACTERS_A_SECOND, _SPARE_CHARACTERS = 40, 4
# People do say "no no no" and "thank you thank you".
_REPEATS, _REPEATED_WORDS = 3, 6


@dataclass(frozen=True)
class Label:
    text: str = ""  # as the model writes it
    confidence: float = 0
    fault: str = ""  # why it is dropped, whatever its confidence

    def reason_to_drop(self, min_confidence: float) -> str:
        """Empty if the label is kept."""
        return self.fault or ("" if self.confidence >= min_confidence else UNSURE)


def label_clips(model: SpeechModel, clips: Sequence[np.ndarray], language: str | None) -> list[Label]:
    """A label for the samples of each clip. They share a pass, so they must all be one user's."""
    heard = [clip_of(model, Piece.whole(samples)) for samples in clips]
    hypotheses = decode_clips(model.eval(), heard, language)
    return_freed_memory()
    return [judged(own, clip.speech_seconds, language) for own, clip in zip(hypotheses, heard, strict=True)]


def judged(hypothesis: Hypothesis, speech_seconds: float, language: str | None) -> Label:
    """`speech_seconds` is the time in which someone speaks in the clip."""
    written = without_tags(hypothesis.text)
    text, fault = normalise(written, language), ""
    if not speech_seconds:
        fault = SILENCE
    elif hypothesis.runaway or _repeats_itself(as_words(text).split()):
        fault = REPETITIVE
    elif not 0 < len(text) <= _SPARE_CHARACTERS + _CHARACTERS_A_SECOND * speech_seconds:
        fault = SILENCE
    return Label(written, float(np.nan_to_num(hypothesis.confidence)), fault)


def _repeats_itself(words: list[str]) -> bool:
    """Whether a word or a phrase comes `_REPEATS` times in a row, over `_REPEATED_WORDS` words or more."""
    for period in range(1, len(words) // _REPEATS + 1):
        length = period
        for word, earlier in zip(words[period:], words, strict=False):
            length = length + 1 if word == earlier else period
            if length >= max(_REPEATS * period, _REPEATED_WORDS):
                return True
    return False
