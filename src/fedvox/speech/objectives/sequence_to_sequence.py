"""Predicting each token of the transcript from the audio and the tokens before it, as Whisper does."""

import math
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.data.manifest import Manifest, Utterance
from fedvox.data.text import normalise
from fedvox.errors import FedvoxError, log
from fedvox.speech.decoding.greedy import greedy_search, greedy_tokens
from fedvox.speech.decoding.settings import TOKEN_BEAM, TOKEN_BOOST_WEIGHT, Guidance, stated_or
from fedvox.speech.decoding.sources import read_terms
from fedvox.speech.decoding.term_search import TermSearch
from fedvox.speech.decoding.terms import writable_forms
from fedvox.speech.objectives.objective import LONGEST_SECONDS, Batch, Hypothesis, Objective
from fedvox.speech.objectives.style import capitalised, lowered, styled
from fedvox.speech.packing import Window
from fedvox.speech.scoring import UNSPACED
from fedvox.speech.tensors import device_of, to_device
from fedvox.speech.timing import Span

_CLIPS_AT_ONCE = 16  # in recognition, where each step reads all of the decoder's weights
# More tokens than these are a hallucination. Speech has about 4 a second in English, and up to 40 in a
# script that the tokenizer spells in bytes.
_SPARE_TOKENS, _ENGLISH_TOKENS_A_SECOND, _TOKENS_A_SECOND = 16, 15, 60


class Tokens(Protocol):
    """A sequence-to-sequence model's tokenizer, for one language."""

    language: str
    prompt: list[int]  # the start, language and task tokens, which are given and never predicted
    end: int
    timestamps: range  # evenly spaced over the window, from its start to its end; empty if there are none
    positions: int  # the most tokens that the decoder reads, the prompt included
    punctuation: list[int]
    sentence_ends: list[int]
    suppressed: list[int]  # never written
    suppressed_first: list[int]  # never written as the first token

    def encode(self, text: str) -> list[int]: ...

    def text(self, tokens: Sequence[int]) -> str: ...


@dataclass(frozen=True)
class Target:
    """For each token of a transcript, and then for its end, the tokens that count as right.

    The first choice is the one that the decoder reads next. Where that is a timestamp, any timestamp is
    right: a clip's edges say where one belongs, and not when the speech begins or ends.
    """

    choices: list[list[int]]
    unpunctuated: Collection[int] = ()  # the positions at which punctuation is neither right nor wrong
    timed: bool = False  # whether the timestamp of 0 s takes the place of the prompt's last token


class SequenceToSequence(Objective):
    """The model is called with features, their lengths, each clip's input tokens, the number of leading
    positions that need no logits, and a generator. It also has a `start_decoding` method."""

    name = "sequence-to-sequence"
    reads_written = True

    def __init__(self, tokens: Tokens, window_seconds: float) -> None:
        self.tokens = tokens
        self.normaliser = "english" if tokens.language == "en" else "basic"
        self.whole_seconds, self.recognition_seconds = window_seconds, _CLIPS_AT_ONCE * window_seconds
        self.training_seconds = min(window_seconds, LONGEST_SECONDS)
        self._room = tokens.positions - len(tokens.prompt)  # for the transcript's tokens
        # Whisper was trained on transcripts of up to half of its positions, after the previous window's text.
        self.window = Window(self.training_seconds, self._room // 2, self._count_tokens, self._packed_target)
        self.search: Callable[..., list[list[int]]] = greedy_tokens

    def target(self, utterance: Utterance) -> Target:
        # A teacher's capitals and punctuation are left open, so that a clipped delta is spent on the words.
        written = None if utterance.label_by else utterance.written
        style = styled(written or utterance.text, self.tokens.language)
        choices = []
        for number, word in enumerate(style.text.split()):
            pieces = [[token] for token in self.tokens.encode(" " + word)]
            if not number and pieces[0][0] in self.tokens.suppressed_first:
                del pieces[0]  # a bare space, before a script that has none
            if style.open_case and number and pieces:  # It may be a name.
                pieces[0] = _distinct(
                    [*pieces[0], *self.tokens.encode(" " + capitalised(word, self.tokens.language))[:1]]
                )
            choices += pieces
        unpunctuated = range(len(choices) if style.open_punctuation else 0)
        if style.full_stop:
            *start, stop = self.tokens.encode(style.full_stop)
            choices += [*([token] for token in start), _distinct([stop, *self.tokens.sentence_ends])]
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
                choices += [[stamps[round(seconds / self.whole_seconds * (len(stamps) - 1))]]] * 2
        return Target([*(choices[:-1] if timed else choices), [self.tokens.end]], unpunctuated, timed)

    def has_words(self, utterance: Utterance) -> bool:
        return bool(utterance.text)  # The tokenizer can spell any text in bytes.

    def trainable_rows(self, manifest: Manifest) -> np.ndarray:
        return super().trainable_rows(manifest) & self._fitting(manifest)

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
        return (remaining.log() - right).mean()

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
        if any(len(each) == self._room for each in found):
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
        limits = [min(self._room, _SPARE_TOKENS + int(rate * each)) for each in seconds]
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

    def plain_text(self, transcript: str, language: str | None) -> str:
        return normalise(transcript, language)

    def _fitting(self, manifest: Manifest) -> np.ndarray:
        # A token has at least one byte, and a change of case at most doubles the bytes.
        fits = 2 * manifest.text_bytes + 4 <= self._room
        for row in np.flatnonzero(~fits).tolist():
            fits[row] = len(self.target(manifest[row]).choices) - 1 <= self._room
        return fits

    def _longest_targets(self, seconds: Sequence[float], wordiest: Sequence[Utterance]) -> list[Target]:
        """Each token costs a row of logits, so the model's limit would take far more than any real step."""
        tokens = max(len(self.target(each).choices) - 1 for each in wordiest)
        return [Target([self.tokens.encode(" a")[-1:]] * tokens + [[self.tokens.end]])] * len(seconds)


def _distinct(tokens: list[int]) -> list[int]:
    return list(dict.fromkeys(tokens))
