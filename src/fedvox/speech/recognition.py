"""Transcribing with a model."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from fedvox.data.audio import SAMPLE_RATE, read_audio
from fedvox.data.manifest import Manifest
from fedvox.speech.cache import FeatureCache
from fedvox.speech.ctc import decode
from fedvox.speech.features import HOP, log_mel
from fedvox.speech.model import SpeechModel
from fedvox.speech.task import fill, run_model

BATCH_SECONDS = 40
WHOLE_SECONDS = 60  # Attention's cost is quadratic, so a longer clip is transcribed in pieces.


def recognise(model: SpeechModel, samples: np.ndarray, language: str | None = None) -> str:
    """The greedy transcript of a clip of any length."""
    model.eval()
    pieces = (model.extractor.extract([piece])[0].astype(np.float32) for piece in _pieces(samples))
    return " ".join(word for piece in pieces for word in _texts(model, [piece], language)[0].split())


def recognise_rows(
    model: SpeechModel, manifest: Manifest, rows: np.ndarray, cache: FeatureCache
) -> Iterator[tuple[int, str]]:
    """Each row with its transcript, shortest first."""
    model.eval()
    rows = rows[np.argsort(manifest.durations[rows], kind="stable")]
    for part in fill(manifest.durations[rows], BATCH_SECONDS):
        batch = [manifest[row] for row in rows[part].tolist()]
        if (clip := batch[0]).duration > WHOLE_SECONDS:  # It fills a batch alone.
            texts = [recognise(model, read_audio(clip.audio, clip.offset, clip.duration), manifest.language)]
        else:
            texts = _texts(model, cache.features(batch), manifest.language)
        yield from zip(rows[part].tolist(), texts, strict=True)


@torch.no_grad()
def _texts(model: SpeechModel, clips: Sequence[np.ndarray], language: str | None) -> list[str]:
    features = np.concatenate([model.extractor.plain(clip) for clip in clips])
    logits, frames = run_model(model, features, [len(clip) for clip in clips], np.random.default_rng(0))
    return decode(logits, frames, model.symbols, language)


def _pieces(samples: np.ndarray) -> Iterator[np.ndarray]:
    """Cut a long clip every 20 to 30 s, in the middle of the quietest fifth of a second."""
    while len(samples) > WHOLE_SECONDS * SAMPLE_RATE:
        first, last = 20 * SAMPLE_RATE, 30 * SAMPLE_RATE
        loudness = np.convolve(log_mel(samples[first:last]).sum(1), np.ones(20), "valid")
        cut = first + (10 + int(loudness.argmin())) * HOP
        yield samples[:cut]
        samples = samples[cut:]
    yield samples
