"""Decoding with Parakeet, in PyTorch or in ONNX Runtime. Either model is a `Transducer` with an `encode`."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from fedvox.decoding.settings import Guidance
from fedvox.decoding.term_search import TermSearch, term_search
from fedvox.decoding.timing import Span
from fedvox.models.core.hardware import device_of, to_device
from fedvox.models.core.transcriber import Hypothesis, Orthography, Transcriber
from fedvox.models.parakeet.search import Path, TokenDecoding, Transducer, greedy_paths
from fedvox.models.parakeet.tokens import ParakeetTokens
from fedvox.text.language import language_code


class ParakeetOrthography(Orthography):
    def __init__(self, language: str | None) -> None:
        self.normaliser = "english" if language_code(language or "en") == "en" else "basic"


class ParakeetTranscriber(Transcriber):
    whole_seconds = 30
    recognition_seconds = 120

    def __init__(self, tokens: ParakeetTokens, frames_per_second: float) -> None:
        self._tokens, self._frame_seconds = tokens, 1 / frames_per_second
        self._term_search: TermSearch | None = None

    def decode(
        self, model: Any, clips: Sequence[np.ndarray], seconds: Sequence[float], language: str | None
    ) -> list[Hypothesis]:
        frames = model.encode([to_device(clip, device_of(model)) for clip in clips])
        search = self._term_search
        paths = _boosted_paths(search, model, frames) if search else greedy_paths(model, frames)
        return [self._hypothesis(*clip) for clip in zip(paths, seconds, strict=True)]

    def guide(self, guidance: Guidance, language: str | None) -> None:
        tokens = self._tokens

        def forms(text: str) -> list[list[int]]:
            return [form] if tokens.can_write(text) and (form := tokens.encode(text)) else []

        self._term_search = term_search(guidance, language_code(language or "en"), forms, tokens.text)

    def _hypothesis(self, path: Path, seconds: float) -> Hypothesis:
        """A token lasts as long as its duration, which may reach past the clip's end."""

        def time(frame: int) -> float:
            return min(seconds, frame * self._frame_seconds)

        spans = [
            Span(self._tokens.text([token]), time(frame), time(frame + duration))
            for token, frame, duration in path.emissions
        ]
        confidence = math.exp(fmean(path.log_probabilities)) if path.log_probabilities else 0.0
        return Hypothesis(self._tokens.text(path.tokens), confidence, path.runaway, spans)


def _boosted_paths(search: TermSearch, transducer: Transducer, clips: Sequence[Tensor]) -> list[Path]:
    decoding = TokenDecoding(transducer, clips)
    # No transcript reaches its limit, because the transducer runs out of frames first.
    limits = [len(frames) * transducer.tokens_a_frame + 1 for frames in clips]
    return [
        Path(decoding.emissions(clip, result.tokens), result.log_probabilities, not result.ended)
        for clip, result in enumerate(search(decoding, [], transducer.blank, limits, [], []))
    ]
