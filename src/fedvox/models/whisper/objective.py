"""Predicting each token of the transcript from the audio and the tokens before it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.hardware import device_of, to_device
from fedvox.models.core.objective import LONGEST_SECONDS, Batch, Objective, discounted
from fedvox.models.whisper.tokens import WhisperTokens
from fedvox.speech.packing import Window
from fedvox.text.language import language_code
from fedvox.text.style import capitalised, styled


@dataclass(frozen=True)
class Target:
    """For each token of a transcript, and then for its end, the tokens that count as right.

    The first choice is the one that the decoder reads next. Where that is a timestamp, any timestamp is
    right: a clip's edges say where one belongs, and not when the speech begins or ends.
    """

    choices: list[list[int]]
    unpunctuated: Collection[int] = ()  # the positions at which punctuation is neither right nor wrong
    timed: bool = False  # whether the timestamp of 0 s takes the place of the prompt's last token


class WhisperObjective(Objective):
    reads_written = True

    def __init__(self, tokens: WhisperTokens, window_seconds: float, exponent: float) -> None:
        self.tokens, self._window_seconds, self._exponent = tokens, window_seconds, exponent
        self.training_seconds = min(window_seconds, LONGEST_SECONDS)
        # Whisper was trained on transcripts of up to half of its positions, after the previous window's text.
        self.window = Window(self.training_seconds, tokens.room // 2, self._count_tokens, self._packed_target)

    def target(self, utterance: Utterance) -> Target:
        # A teacher's capitals and punctuation are left open, so that a clipped delta is spent on the words.
        written = None if utterance.label_by else utterance.written
        # The token may be that of a near language, whose rules of writing differ.
        language = language_code(utterance.language) or self.tokens.language
        style = styled(written or utterance.text, language)
        choices = []
        for number, word in enumerate(self.tokens.writable_words(style.text)):
            pieces = [[token] for token in self.tokens.encode(" " + word)]
            if not number and pieces[0][0] in self.tokens.suppressed_first:
                del pieces[0]  # a bare space, before a script that has none
            if style.open_case and number and pieces:  # It may be a name.
                pieces[0] = _distinct(
                    [*pieces[0], *self.tokens.encode(" " + capitalised(word, language))[:1]]
                )
            choices += pieces
        choices = [allowed for own in choices if (allowed := self.tokens.allowed(own))]
        unpunctuated = range(len(choices) if style.open_punctuation else 0)
        if style.full_stop:
            *start, stop = self.tokens.encode(style.full_stop)
            choices += [
                *([token] for token in start),
                _distinct([stop, *self.tokens.allowed(self.tokens.sentence_ends)]),
            ]
        return Target([*choices, [self.tokens.end]], unpunctuated)

    def _count_tokens(self, utterance: Utterance) -> int:
        return len(self.target(utterance).choices) + 1  # Two timestamps take the place of the end token.

    def _packed_target(self, clips: Sequence[Utterance], timed: bool) -> Target:
        """With timestamps, each clip is a segment (Timmel et al., arXiv 2412.15726)."""
        choices: list[list[int]] = []
        stamps, unpunctuated, seconds = self.tokens.timestamps, set[int](), 0.0
        timed = timed and bool(stamps)
        for clip in clips:
            own, seconds = self.target(clip), seconds + clip.duration
            unpunctuated.update(len(choices) + at for at in own.unpunctuated)
            choices += own.choices[:-1]
            if timed:  # One ends this segment, and one begins the next.
                choices += [[stamps[round(seconds / self._window_seconds * (len(stamps) - 1))]]] * 2
        return Target([*(choices[:-1] if timed else choices), [self.tokens.end]], unpunctuated, timed)

    def has_words(self, utterance: Utterance) -> bool:
        return bool(utterance.text)  # The tokenizer can spell any text in bytes.

    def trainable_rows(self, manifest: Manifest) -> np.ndarray:
        # An empty transcript would teach the end token first, where decoding suppresses it.
        return super().trainable_rows(manifest) & self._fitting(manifest) & (manifest.text_bytes > 0)

    def check_transcripts(self, manifest: Manifest) -> None:
        fault = f"do not fit the model's limit of {self.tokens.positions} tokens"
        self._check_rows(manifest, self._fitting(manifest), fault)

    def loss(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        """The mean over the transcripts' tokens of -log(the probability of any right choice)."""
        log_probabilities, stamps = self.log_probabilities(model, batch, rng), self.tokens.timestamps
        choices = [each for target in batch.targets for each in target.choices]
        open_here = [
            at in target.unpunctuated for target in batch.targets for at in range(len(target.choices))
        ]
        # Each position's right tokens, and then those that it leaves out of the softmax. -1 pads both.
        widest, marks = max(map(len, choices)), self.tokens.punctuation
        columns = [
            [
                *right,
                *[-1] * (widest - len(right)),
                *(mark if is_open and mark not in right else -1 for mark in marks),
            ]
            for right, is_open in zip(choices, open_here, strict=True)
        ]
        tokens = to_device(np.array(columns), log_probabilities.device)
        # One gather, because each pass over the whole vocabulary costs as much as a block of the decoder.
        scores = log_probabilities.gather(1, tokens.clamp(min=0)).masked_fill(tokens < 0, -torch.inf)
        remaining = (1 - scores[:, widest:].exp().sum(1)).clamp(min=1e-5)  # Below that it is rounding.
        right = scores[:, :widest].logsumexp(1)
        if any(target.timed for target in batch.targets):
            any_time = log_probabilities[:, stamps.start : stamps.stop].logsumexp(1)
            right = torch.where(tokens[:, 0] >= stamps.start, any_time, right)
        return -discounted(right - remaining.log(), self._exponent).mean()

    def loss_terms(self, batch: Batch) -> int:
        return sum(len(target.choices) for target in batch.targets)

    def log_probabilities(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        *prompt, untimed = self.tokens.prompt
        inputs = [
            [*prompt, self.tokens.timestamps[0] if target.timed else untimed]
            + [each[0] for each in target.choices[:-1]]
            for target in batch.targets
        ]
        features = to_device(batch.features, device_of(model))
        return model(features, batch.lengths, inputs, len(prompt), rng).log_softmax(1, torch.float32)

    def _fitting(self, manifest: Manifest) -> np.ndarray:
        # A token has at least one byte, and a change of case at most doubles the bytes.
        fits = 2 * manifest.text_bytes + 4 <= self.tokens.room
        for row in np.flatnonzero(~fits).tolist():
            fits[row] = len(self.target(manifest[row]).choices) - 1 <= self.tokens.room
        return fits

    def _longest_targets(self, seconds: Sequence[float], wordiest: Sequence[Utterance]) -> list[Target]:
        """Each token costs a row of logits, so the model's limit would take far more than any real step."""
        tokens = max(len(self.target(each).choices) - 1 for each in wordiest)
        return [Target([self.tokens.encode(" a")[-1:]] * tokens + [[self.tokens.end]])] * len(seconds)


def _distinct(tokens: list[int]) -> list[int]:
    return list(dict.fromkeys(tokens))
