"""Decoding a token at a time with CTranslate2, which only offers whole searches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.models.whisper.tokens import WhisperTokens

_AHEAD = 64  # tokens at least. The logits of each take 0.2 MB.


@dataclass(frozen=True)
class _Clip:
    audio: Any  # the encoder's output
    read: list[int] = field(default_factory=list)  # the prompt, and the text so far
    path: list[int] = field(default_factory=list)  # the text that the runtime's last search found
    logits: Sequence[Any] = ()  # before each token of `path`, and before the end token if it came


class RunAheadDecoding:
    """The runtime searches greedily ahead, and `step` hands out its logits while the caller takes that path.

    Where the caller leaves it, the runtime searches again from there. So fedvox's own search, with its limits
    and its check for loops, gives the transcript, at about the cost of one search by the runtime.
    """

    def __init__(self, runtime: Any, tokens: WhisperTokens, audio: Sequence[Any]) -> None:
        self._runtime, self._tokens, self._clips = runtime, tokens, list(map(_Clip, audio))
        self._audio = audio  # of all clips, and not only of those that go on

    def step(self, tokens: Sequence[Sequence[int]]) -> Tensor:
        self._clips = [self._after(clip, new) for clip, new in zip(self._clips, tokens, strict=True)]
        rows = [clip.logits[len(clip.read) - len(self._tokens.prompt)] for clip in self._clips]
        return torch.from_numpy(np.stack(rows))

    def keep(self, rows: Sequence[int]) -> None:
        self._clips = [self._clips[row] for row in rows]

    def token_starts(
        self, clip: int, prompt: list[int], tokens: list[int], seconds: float, window_seconds: float
    ) -> list[float]:
        audio = self._audio[clip]
        step = window_seconds / audio.shape[1]
        frames = min(audio.shape[1], int(seconds / step))
        # The runtime reads the end token too, for which a transcript at the model's limit leaves no room.
        if frames <= len(tokens) or len(prompt) + len(tokens) >= self._tokens.positions:
            return np.linspace(0, seconds, len(tokens) + 1).tolist()
        # It adds the prompt's last token itself, and counts the frames of features, which are twice as many.
        (found,) = self._runtime.align(audio, prompt[:-1], [tokens], 2 * frames)
        firsts = dict(reversed(found.alignments))  # Its path is a list of (token, frame).
        return [step * firsts[token] for token in range(len(tokens) + 1)]

    def _after(self, clip: _Clip, tokens: Sequence[int]) -> _Clip:
        read, prompt = [*clip.read, *tokens], len(self._tokens.prompt)
        text = read[prompt:]
        if len(text) < len(clip.logits) and text == clip.path[: len(text)]:
            return replace(clip, read=read)
        steps = min(max(_AHEAD, 2 * len(text)), self._tokens.positions - prompt + 1)
        (found,) = self._runtime.generate(
            clip.audio,
            [read],
            beam_size=1,
            # It writes at most half of max_length, and at most what the prompt leaves of it.
            max_length=max(2 * steps, steps + prompt - 1),
            suppress_tokens=self._tokens.suppressed,
            suppress_blank=not text,  # It would act on the token after a given text too.
            return_logits_vocab=True,
        )
        return _Clip(clip.audio, read, found.sequences_ids[0], [np.array(each) for each in found.logits[0]])
