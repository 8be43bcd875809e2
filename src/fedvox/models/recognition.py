"""The one path from audio to text. Transcripts, scores and labels all take it.

A clip without speech gets no words, a long one is cut at pauses, and speech that the search passed over is
decoded again.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from fedvox.allocator import return_freed_memory
from fedvox.audio.log_mel import FRAMES_PER_SECOND
from fedvox.audio.pauses import Piece, cut_at_pauses
from fedvox.audio.voice import CERTAIN
from fedvox.decoding.coverage import cut_around, uncovered
from fedvox.decoding.timing import Span, Word, timed_words
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.transcriber import Hypothesis
from fedvox.models.task import batch_by_duration
from fedvox.speech.cache import SLACK_SECONDS, FeatureCache, listed_samples

_RETRIES = 3  # A part of a part of a part is not cut again.
# A second attempt must add this many bytes of letters for each second of the gap. Speech has about 11.
_BYTES_A_SECOND, _SPARE_BYTES = 2, 3
# Alone, a breath or a laugh gets made-up words. So a part with less speech than this must be this sure.
_SHORT_SECONDS, _SHORT_CONFIDENCE = 1.5, 0.4
# Music gets made-up words too. So where the detector is certain of no speech, the model must be this sure.
_DOUBTFUL_CONFIDENCE = 0.6
_NO_WORDS = Hypothesis("", 0)


class Clip(NamedTuple):
    """Audio that the model takes whole. Its features and samples are fetched only if they are needed."""

    seconds: float
    grades: np.ndarray  # of speech, for each frame of 10 ms
    features: Callable[[], np.ndarray]
    samples: Callable[[], np.ndarray]

    @property
    def speech(self) -> np.ndarray:
        return self.grades > 0

    @property
    def speech_seconds(self) -> float:
        return int(self.speech.sum()) / FRAMES_PER_SECOND


def clip_of(model: SpeechModel, piece: Piece) -> Clip:
    features = partial(model.extractor.extract_uncached, piece.samples)
    return Clip(piece.seconds, piece.grades, features, lambda: piece.samples)


def clips_in_cache(utterances: Sequence[Utterance], store: FeatureCache) -> list[Clip]:
    """A file is opened only for what the cache lacks, and at most once."""
    read = cache(listed_samples)
    grades, features = store.speech_grades(utterances, read), store.features(utterances, read)
    return [
        Clip(utterance.duration, grades[at], partial(features.__getitem__, at), partial(read, utterance))
        for at, utterance in enumerate(utterances)
    ]


def recognise(model: SpeechModel, samples: np.ndarray, language: str | None = None) -> str:
    """The transcript of a clip of any length."""
    return _joined(hypothesis for _, hypothesis in _decoded_pieces(model, [samples], language))


def recognise_words(
    model: SpeechModel, blocks: Iterable[np.ndarray], language: str | None, start: float = 0
) -> Iterator[Word]:
    """The words of a recording whose samples come in blocks, from `start` s. One batch is held at a time."""
    for piece, hypothesis in _decoded_pieces(model, blocks, language):
        yield from timed_words(hypothesis.text, hypothesis.spans, piece.speech, start + piece.start)


def recognise_rows(
    model: SpeechModel, manifest: Manifest, rows: np.ndarray, cache: FeatureCache
) -> Iterator[tuple[int, str]]:
    """Each row with its transcript, shortest first."""
    model.eval()
    rows = rows[np.argsort(manifest.durations[rows], kind="stable")]
    whole = in_one_piece(model, manifest.durations[rows])
    seconds = model.extractor.padded_seconds(manifest.durations[rows[whole]])
    for part in batch_by_duration(seconds, model.transcriber.recognition_seconds):
        clips = clips_in_cache([manifest[row] for row in rows[part].tolist()], cache)
        texts = [hypothesis.text for hypothesis in decode_clips(model, clips, manifest.language)]
        return_freed_memory()
        yield from zip(rows[part].tolist(), texts, strict=True)
    for row in rows[~whole].tolist():
        yield row, recognise(model, manifest[row].samples(), manifest.language)


def hypotheses(model: SpeechModel, clips: Sequence[np.ndarray], language: str | None) -> list[Hypothesis]:
    """For the samples of each clip, which must fit in one piece."""
    return decode_clips(model.eval(), [clip_of(model, Piece.whole(samples)) for samples in clips], language)


def in_one_piece(model: SpeechModel, durations: np.ndarray) -> np.ndarray:
    """A mask of the clips short enough to decode without chunking, even if a little longer than listed."""
    return durations <= model.transcriber.whole_seconds - SLACK_SECONDS


@torch.no_grad()
def decode_clips(
    model: SpeechModel, clips: Sequence[Clip], language: str | None, retries: int = _RETRIES
) -> list[Hypothesis]:
    """A hypothesis for each clip, in one pass of a model that is in evaluation mode."""
    results = [_NO_WORDS] * len(clips)
    if not (spoken := [at for at, clip in enumerate(clips) if clip.speech.any()]):
        return results
    inputs = [model.extractor.plain(clips[at].features()) for at in spoken]
    with model.computing():
        decoded = model.transcriber.decode(model, inputs, [clips[at].seconds for at in spoken], language)
    del inputs
    for at, hypothesis in zip(spoken, decoded, strict=True):
        if CERTAIN not in clips[at].grades and hypothesis.confidence < _DOUBTFUL_CONFIDENCE:
            continue
        check = retries and model.transcriber.skips_speech
        results[at] = _covering(model, clips[at], hypothesis, language, retries) if check else hypothesis
    return results


def _decoded_pieces(
    model: SpeechModel, blocks: Iterable[np.ndarray], language: str | None
) -> Iterator[tuple[Piece, Hypothesis]]:
    transcriber = model.eval().transcriber
    for batch in _batches(model, cut_at_pauses(blocks, transcriber.whole_seconds, transcriber.cutting)):
        decoded = decode_clips(model, [clip_of(model, piece) for piece in batch], language)
        return_freed_memory()
        yield from zip(batch, decoded, strict=True)


def _batches(model: SpeechModel, pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    for piece in pieces:
        seconds = model.extractor.padded_seconds(np.array([held.seconds for held in (*batch, piece)]))
        if batch and seconds.sum() > model.transcriber.recognition_seconds:
            yield batch
            batch = []
        batch.append(piece)
    if batch:
        yield batch


def _covering(
    model: SpeechModel, clip: Clip, first: Hypothesis, language: str | None, retries: int
) -> Hypothesis:
    """The first hypothesis, unless it leaves out speech that the model hears once the clip is cut there.

    Every part is decoded anew, so a token's wrong time can neither double a word nor lose one.
    """
    if not (gap := uncovered(first.spans, clip.speech)):
        return first
    # A phrase that really is repeated is taken for a loop until a part holds few enough of its repeats.
    parts = cut_around(Piece(0, clip.samples(), clip.grades), gap, halve=first.runaway)
    if len(parts) == 1:
        return first
    clips = [clip_of(model, part) for part in parts]
    decoded = [
        _NO_WORDS if part.speech_seconds < _SHORT_SECONDS and own.confidence < _SHORT_CONFIDENCE else own
        for part, own in zip(clips, decode_clips(model, clips, language, retries - 1), strict=True)
    ]
    second = _one_after_another(parts, decoded)
    needed = _SPARE_BYTES + _BYTES_A_SECOND * clip.speech[gap].sum() / FRAMES_PER_SECOND
    made_up = second.runaway and not first.runaway
    return second if _letter_bytes(second) - _letter_bytes(first) > needed and not made_up else first


def _letter_bytes(hypothesis: Hypothesis) -> int:
    """A length that grows at about the same rate in all scripts."""
    return len("".join(filter(str.isalnum, hypothesis.text)).encode())


def _joined(parts: Iterable[Hypothesis]) -> str:
    return " ".join(word for part in parts for word in part.text.split())


def _one_after_another(parts: Sequence[Piece], decoded: Sequence[Hypothesis]) -> Hypothesis:
    spans = [
        Span(text, part.start + start, part.start + end)
        for part, hypothesis in zip(parts, decoded, strict=True)
        for text, start, end in hypothesis.spans
    ]
    logs = [math.log(max(part.confidence, 1e-9)) for part in decoded]
    confidence = math.exp(fmean(logs, [len(part.spans) + 1e-9 for part in decoded]))
    return Hypothesis(_joined(decoded), confidence, any(part.runaway for part in decoded), spans)
