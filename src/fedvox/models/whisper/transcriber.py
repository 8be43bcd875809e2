"""Decoding with Whisper, in PyTorch or in CTranslate2. Either model has a `start_decoding` method."""

import math
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fedvox.decoding.greedy import greedy_search, greedy_tokens
from fedvox.decoding.settings import TOKEN_BEAM, TOKEN_BOOST_WEIGHT, Guidance, stated_or
from fedvox.decoding.sources import read_terms, writable_forms
from fedvox.decoding.term_search import TermSearch
from fedvox.decoding.timing import Span
from fedvox.errors import FedvoxError, log
from fedvox.models.core.hardware import device_of, to_device
from fedvox.models.core.transcriber import Hypothesis, Orthography, Transcriber
from fedvox.models.whisper.tokens import WhisperTokens
from fedvox.text.style import capitalised, lowered
from fedvox.text.words import UNSPACED

_CLIPS_AT_ONCE = 16  # in recognition, where each step reads all of the decoder's weights
# More tokens than these are a hallucination. Speech has about 4 a second in English, and up to 40 in a
# script that the tokenizer spells in bytes.
_SPARE_TOKENS, _ENGLISH_TOKENS_A_SECOND, _TOKENS_A_SECOND = 16, 15, 60


class WhisperOrthography(Orthography):
    def __init__(self, language: str) -> None:
        self.normaliser = "english" if language == "en" else "basic"


class WhisperTranscriber(Transcriber):
    def __init__(self, tokens: WhisperTokens, window_seconds: float) -> None:
        self.tokens = tokens
        self.whole_seconds, self.recognition_seconds = window_seconds, _CLIPS_AT_ONCE * window_seconds
        self.search: Callable[..., list[list[int]]] = greedy_tokens

    def transcribe(
        self, model: Any, clips: Sequence[np.ndarray], seconds: Sequence[float], language: str | None
    ) -> list[str]:
        decoding = model.start_decoding([to_device(clip, device_of(model)) for clip in clips])
        return [self.tokens.text(each) for each in self._search(decoding, seconds)]

    def hypotheses(
        self, model: Any, clips: Sequence[np.ndarray], seconds: Sequence[float], language: str | None
    ) -> list[Hypothesis]:
        decoding = model.start_decoding([to_device(clip, device_of(model)) for clip in clips])
        return [
            Hypothesis(self.tokens.text(each.tokens), math.exp(fmean(each.log_probabilities)), not each.ended)
            for each in greedy_search(decoding, *self._constraints(seconds))
        ]

    def transcribe_timed(
        self, model: Any, clip: np.ndarray, seconds: float, language: str | None
    ) -> tuple[str, list[Span]]:
        decoding = model.start_decoding([to_device(clip, device_of(model))])
        (found,) = self._search(decoding, [seconds])
        if not found:
            return "", []
        starts = decoding.token_starts(self.tokens.prompt, found, seconds, self.whole_seconds)
        spans = [Span(self.tokens.text([token]), *starts[at : at + 2]) for at, token in enumerate(found)]
        return self.tokens.text(found), spans

    def _search(self, decoding: Any, seconds: Sequence[float]) -> list[list[int]]:
        """For each clip, the tokens that the search chose, without the prompt and the end."""
        found = self.search(decoding, *self._constraints(seconds))
        if any(len(each) == self.tokens.room for each in found):
            log.warning(
                f"A transcript has reached the model's limit of {self.tokens.positions} tokens, and is cut."
            )
        return found

    def _constraints(
        self, seconds: Sequence[float]
    ) -> tuple[list[int], int, list[int], list[int], list[int]]:
        """The arguments that every search takes after the decoder."""
        tokens = self.tokens
        rate = _ENGLISH_TOKENS_A_SECOND if tokens.language == "en" else _TOKENS_A_SECOND
        limits = [min(self.tokens.room, _SPARE_TOKENS + int(rate * each)) for each in seconds]
        return tokens.prompt, tokens.end, limits, tokens.suppressed, tokens.suppressed_first

    def guide(self, guidance: Guidance, language: str | None) -> None:
        if guidance.lm is not None:
            raise FedvoxError(
                "--lm is for CTC models. This one is sequence-to-sequence, as Whisper is, and its decoder is "
                "a language model already. Leave out --lm, and favour names and terms with --boost."
            )
        if guidance.boost is not None:
            listed = read_terms(Path(guidance.boost).expanduser())
            forms = writable_forms({term: self._forms(term) for term in listed}, guidance.boost)
            weight = stated_or(guidance.boost_weight, TOKEN_BOOST_WEIGHT)
            self.search = TermSearch(chain(*forms), self.tokens.text, weight, guidance.beam or TOKEN_BEAM)

    def _forms(self, term: str) -> list[list[int]]:
        """The tokens of each way to write it. A term that is all in one case does not say which is right."""
        term, language = unicodedata.normalize("NFC", term), self.tokens.language
        texts = [term]
        if term.isupper() or term.islower():
            lower = lowered(term, language)
            title = " ".join(capitalised(word, language) for word in lower.split())
            texts += [lower, capitalised(lower, language), title]
        spaces = ("", " ") if UNSPACED.match(term) else (" ",)
        forms = [self.tokens.encode(space + text) for text in dict.fromkeys(texts) for space in spaces]
        return [form for form in forms if self._suppressed.isdisjoint(form)]

    @cached_property
    def _suppressed(self) -> set[int]:
        return set(self.tokens.suppressed)
