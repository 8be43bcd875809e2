"""Decoding with Whisper, in PyTorch or in CTranslate2. Either model has a `start_decoding` method."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from fedvox.decoding.greedy import Decoded, Decoding, greedy_search
from fedvox.decoding.settings import Guidance
from fedvox.decoding.term_search import term_search
from fedvox.decoding.timing import Span
from fedvox.models.core.hardware import device_of, to_device
from fedvox.models.core.transcriber import Hypothesis, Orthography, Transcriber
from fedvox.models.whisper.tokens import WhisperTokens
from fedvox.text.language import language_code
from fedvox.text.words import UNSPACED

_CLIPS_AT_ONCE = 16  # in recognition, where each step reads all of the decoder's weights
# More tokens than these are a hallucination. Speech has about 4 a second in English, and up to 40 in a
# script that the tokenizer spells in bytes.
_SPARE_TOKENS, _ENGLISH_TOKENS_A_SECOND, _TOKENS_A_SECOND = 16, 15, 60


class WhisperOrthography(Orthography):
    def __init__(self, language: str) -> None:
        self.normaliser = "english" if language == "en" else "basic"


class WhisperTranscriber(Transcriber):
    skips_speech = True

    def __init__(self, tokens: WhisperTokens, window_seconds: float) -> None:
        self.tokens = tokens
        self.whole_seconds, self.recognition_seconds = window_seconds, _CLIPS_AT_ONCE * window_seconds
        self.search: Callable[..., list[Decoded]] = greedy_search

    def decode(
        self, model: Any, clips: Sequence[np.ndarray], seconds: Sequence[float], language: str | None
    ) -> list[Hypothesis]:
        tokens = self.tokens
        decoding = model.start_decoding([to_device(clip, device_of(model)) for clip in clips])
        rate = (
            _ENGLISH_TOKENS_A_SECOND
            if (language_code(language) or tokens.language) == "en"
            else _TOKENS_A_SECOND
        )
        limits = [min(tokens.room, _SPARE_TOKENS + int(rate * length)) for length in seconds]
        results = self.search(
            decoding, tokens.prompt, tokens.end, limits, tokens.suppressed, tokens.suppressed_first
        )
        return [
            Hypothesis(
                tokens.text(result.tokens),
                math.exp(fmean(result.log_probabilities)),
                not result.ended,
                self._spans(decoding, clip, result, seconds[clip]),
            )
            for clip, result in enumerate(results)
        ]

    def _spans(self, decoding: Decoding, clip: int, result: Decoded, seconds: float) -> list[Span]:
        if not result.tokens:
            return []
        # With its repeats, so that a phrase that really was repeated is placed where it was first said.
        read = result.tokens + result.repeats
        starts = decoding.token_starts(clip, self.tokens.prompt, read, seconds, self.whole_seconds)
        return [
            Span(self.tokens.text([token]), *starts[at : at + 2]) for at, token in enumerate(result.tokens)
        ]

    def guide(self, guidance: Guidance, language: str | None) -> None:
        self.search = term_search(guidance, self.tokens.language, self.forms, self.tokens.text)

    def forms(self, text: str) -> list[list[int]]:
        spaces = ("", " ") if UNSPACED.match(text) else (" ",)
        return [self.tokens.encode(space + text) for space in spaces if self.tokens.can_write(space + text)]
