"""CTC targets, loss and decoding."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedvox.audio.log_mel import FRAMES_PER_SECOND
from fedvox.audio.pauses import Cutting
from fedvox.decoding.ctc_search import BeamSearch, greedy_path
from fedvox.decoding.guides import ctc_guides
from fedvox.decoding.settings import CTC_BEAM, Guidance
from fedvox.decoding.timing import Span
from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.hardware import device_of, to_device
from fedvox.models.core.objective import LONGEST_SECONDS, Batch, Objective
from fedvox.models.core.padding import padded_rows
from fedvox.models.core.symbols import Symbols
from fedvox.models.core.transcriber import Hypothesis, Transcriber
from fedvox.speech.cache import SLACK_SECONDS
from fedvox.text.words import as_words

_SYMBOLS_A_SECOND = 5  # of a made-up target: few enough for the frames of any model
_SPARE_FRAMES = 5  # Padding and rounding give a clip up to this many beyond those of its duration.


class CtcObjective(Objective):
    """The model gives logits for each frame, as `SpeechModel.forward` describes."""

    def __init__(self, symbols: Symbols, frames_per_second: float = FRAMES_PER_SECOND) -> None:
        self.symbols, self._frames_per_second = symbols, frames_per_second

    def target(self, utterance: Utterance) -> list[int]:
        spoken = self.symbols.spoken(utterance) or ""
        return self.symbols.encode(self.symbols.folded(spoken, utterance.language))

    def has_words(self, utterance: Utterance) -> bool:
        return any(number != self.symbols.space for number in self.target(utterance))

    def trainable_rows(self, manifest: Manifest) -> np.ndarray:
        return super().trainable_rows(manifest) & self._fitting(manifest) & self._spellable(manifest)

    def check_transcripts(self, manifest: Manifest) -> None:
        self._check_rows(manifest, self._fitting(manifest), "have more symbols than their clips have frames")
        fault = "have numbers that the model cannot write and that cannot be spelt out with certainty"
        cure = "Write the numbers in words, give `prepare` the --language, or add digits to model.alphabet."
        self._check_rows(manifest, self._spellable(manifest), fault, cure)
        self.symbols.check_text(manifest)

    def loss(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        logits, frames = run_model(model, batch.features, batch.lengths, rng)
        return ctc_loss(logits, frames, batch.targets, self.symbols.blank)

    def log_probabilities(self, model: nn.Module, batch: Batch, rng: np.random.Generator) -> Tensor:
        logits, _ = run_model(model, batch.features, batch.lengths, rng)
        return logits.log_softmax(1, torch.float32)

    def _fitting(self, manifest: Manifest) -> np.ndarray:
        """A symbol needs a frame. The loss allocates frames x symbols before it finds that out."""
        frames = manifest.durations * self._frames_per_second + _SPARE_FRAMES
        fits = manifest.text_lengths <= frames
        for row in np.flatnonzero(~fits).tolist():
            fits[row] = len(self.target(manifest[row])) <= frames[row]
        return fits

    def _spellable(self, manifest: Manifest) -> np.ndarray:
        spellable = ~manifest.has_numerals
        for row in np.flatnonzero(manifest.has_numerals).tolist():
            spellable[row] = self.symbols.spoken(manifest[row]) is not None
        return spellable

    def _longest_targets(self, seconds: Sequence[float], wordiest: Sequence[Utterance]) -> list[list[int]]:
        symbol = int(self.symbols.blank == 0)  # not the blank
        return [[symbol] * max(1, int(each * _SYMBOLS_A_SECOND)) for each in seconds]


class CtcTranscriber(Transcriber):
    whole_seconds = LONGEST_SECONDS + SLACK_SECONDS
    # These models normalise over a whole piece, and err more where it holds two speakers. Nothing is padded,
    # so short pieces cost no more.
    cutting = Cutting(longest=20, shortest=4, pause=0.5)
    recognition_seconds = 40

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.search: Callable[[Tensor], list[int]] = greedy_path
        self._texts: dict[tuple[int, str | None], str] = {}  # by symbol and language

    def decode(
        self, model: nn.Module, clips: Sequence[np.ndarray], seconds: Sequence[float], language: str | None
    ) -> list[Hypothesis]:
        logits = _logits_by_clip(model, clips)
        return [self._hypothesis(*clip, language) for clip in zip(logits, seconds, strict=True)]

    def guide(self, guidance: Guidance, language: str | None) -> None:
        symbols = self.symbols
        guides = ctc_guides(guidance, partial(symbols.spelt_words, language=language))
        self.search = BeamSearch(symbols.pieces, symbols.blank, guides, guidance.beam or CTC_BEAM)

    def _hypothesis(self, logits: Tensor, seconds: float, language: str | None) -> Hypothesis:
        path, blank = self.search(logits), self.symbols.blank
        spans, frame, step = [], 0, seconds / max(1, len(path))
        for number, run in groupby(path):
            first, frame = frame, frame + len(list(run))
            if number != blank:
                spans.append(Span(self._symbol_text(number, language), first * step, frame * step))
        spelt = _collapsed(path, blank)
        text = self.symbols.text(spelt, language)
        # Over all alignments: doubt about when a letter is spoken is no doubt about the transcript.
        loss = functional.ctc_loss(
            logits.log_softmax(1, torch.float32),
            torch.tensor(spelt, dtype=torch.int64),
            (len(path),),  # type: ignore[arg-type]
            (len(spelt),),  # type: ignore[arg-type]
            blank,
            "sum",
        )
        return Hypothesis(text, math.exp(-loss.item() / max(1, len(as_words(text).split()))), spans=spans)

    def _symbol_text(self, number: int, language: str | None) -> str:
        if (number, language) not in self._texts:
            self._texts[number, language] = self.symbols.text([number], language)
        return self._texts[number, language]


def run_model(
    model: nn.Module, features: np.ndarray, lengths: Sequence[int], rng: np.random.Generator
) -> tuple[Tensor, list[int]]:
    """The model's logits, and each utterance's number of output frames."""
    return model(to_device(features, device_of(model)), lengths, rng)


def _logits_by_clip(model: nn.Module, clips: Sequence[np.ndarray]) -> Sequence[Tensor]:
    lengths = [len(clip) for clip in clips]
    logits, frames = run_model(model, np.concatenate(clips), lengths, np.random.default_rng(0))
    return logits.cpu().split(list(frames))


def _collapsed(path: Sequence[int], blank: int) -> list[int]:
    return [number for number, _ in groupby(path) if number != blank]


def path_text(path: Sequence[int], symbols: Symbols, language: str | None = None) -> str:
    """What a path spells once its repeats are merged and its blanks removed."""
    return symbols.text(_collapsed(path, symbols.blank), language)


def ctc_loss(
    logits: Tensor, frames: Sequence[int], targets: Sequence[Sequence[int]], blank: int | None = None
) -> Tensor:
    """Summed over time and averaged over utterances. One with too few frames for its target counts as 0.

    Unless `blank` says otherwise, it is the last output.
    """
    sizes = np.array(frames)
    labels = np.array([number for target in targets for number in target], np.int64)
    if labels.max(initial=0) >= logits.shape[1]:  # PyTorch would write outside its buffer.
        raise FedvoxError(
            f"The model has {logits.shape[1]} outputs, and a target needs output {labels.max()}. "
            "Give it one for each symbol of model.alphabet, and one for the blank."
        )
    rows = to_device(padded_rows(sizes, sizes.cumsum() - sizes, max(frames)).T.ravel(), logits.device)
    log_probs = (
        logits.log_softmax(-1, torch.float32).index_select(0, rows).view(-1, len(frames), logits.shape[1])
    )
    total = functional.ctc_loss(
        log_probs,
        to_device(labels, logits.device),
        torch.from_numpy(sizes),
        torch.tensor([len(target) for target in targets]),
        blank=logits.shape[1] - 1 if blank is None else blank,
        reduction="sum",
        zero_infinity=True,
    )
    return total / len(frames)
