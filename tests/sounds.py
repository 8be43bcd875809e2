"""Recordings for tests of recognition. Noise will not do: what is not speech never reaches a model."""

from functools import cache

import numpy as np

from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path

RATE = 16000
WORD_SECONDS = 0.4


def sentences(count, first=0):
    """Synthetic sentences of about 2.4 s each, end to end."""
    clips = Manifest(manifest_path("synthetic:sentences"))
    return np.concatenate([clips[row].samples() for row in range(first, first + count)])


def words_at(starts, seconds):
    """Silence, with one synthetic word from each start."""
    samples = np.zeros(round(seconds * RATE), np.float32)
    for start in starts:
        samples[round(start * RATE) :][: len(_word())] = _word()
    return samples


def chords(seconds):
    """Music: four plucked chords a second."""
    rng, time = np.random.default_rng(0), np.arange(RATE // 4) / RATE
    partials = np.arange(1, 7)[:, None, None]
    notes = 220 * 2 ** (rng.choice([0, 2, 4, 5, 7, 9, 12], (4 * seconds, 3, 1)) / 12)
    beats = [(np.sin(2 * np.pi * partials * chord * time) / partials).sum((0, 1)) for chord in notes]
    return (0.1 * np.concatenate(beats * np.exp(-3 * time))).astype(np.float32)


@cache
def _word():
    """A "no" without the quiet at its ends, so that it is one stretch of sound."""
    return Manifest(manifest_path("synthetic:users"))[94].samples()[320:][: round(WORD_SECONDS * RATE)]
