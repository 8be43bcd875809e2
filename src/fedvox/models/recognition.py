"""Transcribing recordings and manifests with a model."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from fedvox.allocator import return_freed_memory
from fedvox.audio.pauses import cut_at_pauses, sounding
from fedvox.audio.reading import SAMPLE_RATE
from fedvox.decoding.timing import Word, timed_words
from fedvox.manifest.index import Manifest
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.transcriber import Hypothesis
from fedvox.models.task import batch_by_duration
from fedvox.speech.cache import SLACK_SECONDS, FeatureCache


def recognise(model: SpeechModel, samples: np.ndarray, language: str | None = None) -> str:
    """The transcript of a clip of any length."""
    model.eval()
    texts = (
        _texts(model, [model.extractor.extract_uncached(piece.samples)], [piece.seconds], language)[0]
        for piece in cut_at_pauses([samples], model.transcriber.whole_seconds)
    )
    return " ".join(word for text in texts for word in text.split())


def recognise_words(model: SpeechModel, blocks: Iterable[np.ndarray]) -> Iterator[list[Word]]:
    """The words of each piece of a recording whose samples come in blocks. Only one piece is held."""
    model.eval()
    for piece in cut_at_pauses(blocks, model.transcriber.whole_seconds):
        with torch.no_grad():
            clip = model.extractor.plain(model.extractor.extract_uncached(piece.samples))
            with model.computing():
                (hypothesis,) = model.transcriber.decode(model, [clip], [piece.seconds], None)
        return_freed_memory()
        yield timed_words(hypothesis.text, hypothesis.spans, sounding(piece.samples), piece.start)


def recognise_rows(
    model: SpeechModel, manifest: Manifest, rows: np.ndarray, cache: FeatureCache
) -> Iterator[tuple[int, str]]:
    """Each row with its transcript, shortest first."""
    model.eval()
    rows = rows[np.argsort(manifest.durations[rows], kind="stable")]
    whole = in_one_piece(model, manifest.durations[rows])
    seconds = model.extractor.padded_seconds(manifest.durations[rows[whole]])
    for part in batch_by_duration(seconds, model.transcriber.recognition_seconds):
        batch = [manifest[row] for row in rows[part].tolist()]
        texts = _texts(model, cache.features(batch), [clip.duration for clip in batch], manifest.language)
        return_freed_memory()
        yield from zip(rows[part].tolist(), texts, strict=True)
    for row in rows[~whole].tolist():
        yield row, recognise(model, manifest[row].samples(), manifest.language)


@torch.no_grad()
def hypotheses(model: SpeechModel, clips: Sequence[np.ndarray], language: str | None) -> list[Hypothesis]:
    """The transcript and the confidence for the samples of each clip, which must fit in one piece."""
    model.eval()
    features = [model.extractor.extract_uncached(clip) for clip in clips]
    found = hypotheses_of_features(model, features, [len(each) / SAMPLE_RATE for each in clips], language)
    return_freed_memory()
    return found


@torch.no_grad()
def hypotheses_of_features(
    model: SpeechModel, clips: Sequence[np.ndarray], seconds: Sequence[float], language: str | None
) -> list[Hypothesis]:
    """The same from the extractor's features. The model must be in evaluation mode."""
    inputs = [model.extractor.plain(clip) for clip in clips]
    with model.computing():
        return model.transcriber.decode(model, inputs, seconds, language)


def in_one_piece(model: SpeechModel, durations: np.ndarray) -> np.ndarray:
    """A mask of the clips short enough to decode without chunking, even if a little longer than listed."""
    return durations <= model.transcriber.whole_seconds - SLACK_SECONDS


@torch.no_grad()
def _texts(
    model: SpeechModel, clips: Sequence[np.ndarray], seconds: Sequence[float], language: str | None
) -> list[str]:
    inputs = [model.extractor.plain(clip) for clip in clips]
    with model.computing():
        return [each.text for each in model.transcriber.decode(model, inputs, seconds, language)]
